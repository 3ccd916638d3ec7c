"""What the baselines and networks learn: `python benchmarks/scores.py [CASE...]`.

Each figure is the IQM of the last greedy evaluations. The presets were chosen on seeds from 100.
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from scipy.stats import trim_mean

import statewise
from baseline_cases import MINATAR, like_sb3
from measuring import CORES, STATEWISE, measure, peer

FIRST_SEED = 1000
INVADERS = MINATAR | {"total": 1_000_000}
MINIGRID = "env.id=MiniGrid-DoorKey-5x5-v0 env.wrappers=[minigrid.wrappers.ImgObsWrapper]"
MEMORY = "network=gru loss=ppo,weighted_hinge total_steps=500_000"

# The overrides, and the number of seeds.
CASES = {
    "pendulum": ("env=pendulum loss=sac,td3 total_steps=20_000", 6),
    "cheetah": ("env=half_cheetah loss=sac total_steps=100_000", 3),
    "dqn": ("env=cartpole loss=dqn", 16),
    "pqn": ("env=cartpole,acrobot loss=pqn total_steps=500_000", 8),
    "minatar": (" ".join([*like_sb3("minatar", INVADERS), "eval.episodes=64 eval.every=999"]), 3),
    "minigrid": (f"env=gym {MINIGRID} loss=ppo eval.every=999", 6),
    "popgym": (f"env=gym env.id=popgym-RepeatPreviousEasy-v0 {MEMORY}", 6),
    "no-velocities": (f"env=cartpole_positions {MEMORY}", 8),
    "tokens": ("env=tokens loss=grpo,gspo,cispo,weighted_hinge", 8),
}


def show(name: str, scores: Any) -> None:
    each = ", ".join(f"{score:.4g}" for score in sorted(scores))
    print(f"{name}: {trim_mean(scores, 0.25):.4g} (each seed: {each})", flush=True)


def ours(case: str) -> None:
    overrides, count = CASES[case]
    seeds = f"seed=range({FIRST_SEED},{FIRST_SEED + count})"
    with tempfile.TemporaryDirectory() as folder:
        command = [*STATEWISE, "train", "-m", *overrides.split(), seeds, f"output_dir={folder}"]
        measure(command, pinned=False)
        for (env, loss), runs in statewise.load_runs(folder).groupby(["env", "loss"]):
            show(f"{case}, env={env} loss={loss}", runs.score)


def minatar_with_stable_baselines3() -> None:
    def score(seed: int) -> float:
        settings = INVADERS | {"task": "minatar", "seed": seed, "episodes": 64}
        return measure(peer("sb3_networks.py", settings), pinned=False)["score"]

    with ThreadPoolExecutor(len(CORES)) as pool:
        seeds = range(FIRST_SEED, FIRST_SEED + CASES["minatar"][1])
        show("minatar-sb3", list(pool.map(score, seeds)))


if __name__ == "__main__":
    for case in sys.argv[1:] or [*CASES, "minatar-sb3"]:
        minatar_with_stable_baselines3() if case == "minatar-sb3" else ours(case)
