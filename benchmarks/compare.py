"""statewise and its peers in turn, with the same networks, steps and updates.

    python benchmarks/compare.py [--repeats N] [CASE...]

Where a peer has several set-ups, each is tried once and the fastest is kept. Both sides cache what
they compile, so a whole command is run once before it is timed.
"""

import argparse
import math
import tempfile
from collections.abc import Callable
from statistics import median
from typing import Any

import statewise
from measuring import CORES, STATEWISE, measure, peer, spread, steady

Contender = Callable[[], dict[str, Any]]
Case = tuple[Contender, dict[str, Contender]]

FEW = {
    "envs": 4,
    "steps": 128,
    "epochs": 4,
    "minibatches": 4,
    "lr": 1e-3,
    "gamma": 0.99,
    "lam": 0.95,
}
MANY = {
    "envs": 8,
    "steps": 32,
    "epochs": 20,
    "minibatches": 1,
    "lr": 1e-3,
    "gamma": 0.98,
    "lam": 0.8,
}
LANDER = {
    "envs": 16,
    "steps": 256,
    "epochs": 4,
    "minibatches": 32,
    "lr": 1e-3,
    "gamma": 0.999,
    "lam": 0.98,
}
KEYS = {
    **{"envs": "rollout.envs", "steps": "rollout.steps", "total": "total_steps"},
    **{"epochs": "update.epochs", "minibatches": "update.minibatches"},
    **{"lr": "optimizer.lr", "gamma": "gamma", "lam": "advantage.lambda"},
}
PLAIN_PPO = [
    "loss=ppo",
    "schedule.lr=1",
    "schedule.margin=1",
    "entropy.bonus=0",
    "eval.every=99999",
]
PLAIN_PPO += ["normalize.observations=false", "normalize.rewards=false"]


def ppo(env: str, settings: dict[str, Any], seeds: int) -> list[str]:
    given = [f"{KEYS[key]}={value}" for key, value in settings.items()]
    return [f"env={env}", *PLAIN_PPO, *given, f"seed=range({seeds})"]


def one_core(command: list[str]) -> Contender:
    return lambda: measure(command)


def paper(width: int, seeds: int, generations: int) -> Case:
    ours = steady(f"policy.width={width}", f"seed=range({seeds})", f"generations={generations}")
    theirs = peer("plain.py", {"width": width, "generations": generations, "seed": 0})
    return one_core(ours), {"plain PyTorch": one_core(theirs)}


def rejax_steady(settings: dict[str, Any]) -> Case:
    theirs = settings | {"seeds": 16, "steady": True}
    return one_core(steady(*ppo("cartpole", settings, 16))), {
        f"Rejax, {way}": one_core(peer("rejax_ppo.py", theirs | {"batching": way}))
        for way in ("vmap", "map")
    }


def rejax_whole(settings: dict[str, Any], split: bool) -> Case:
    """All cores, from the command to its exit. Ours also writes its files, W&B runs and report."""

    def ours() -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            overrides = [
                *ppo("cartpole", settings, 16),
                "eval.episodes=128",
                f"output_dir={folder}",
            ]
            found = measure([*STATEWISE, "train", "-m", *overrides], pinned=False)
            return found | {"score": statewise.load_runs(folder).score.mean()}

    def theirs() -> dict[str, Any]:
        parts = len(CORES) if split else 1
        base = settings | {"steady": False, "batching": "vmap", "seeds": math.ceil(16 / parts)}
        commands = [peer("rejax_ppo.py", base | {"first": part}) for part in range(parts)]
        return measure(*commands, pinned=split)

    return ours, {"Rejax, a process for each core" if split else "Rejax, one process": theirs}


def sb3(env: str, env_id: str, settings: dict[str, Any], seeds: int) -> Case:
    ours = steady(*ppo(env, settings, seeds), "eval.episodes=4")
    return one_core(ours), {
        "Stable-Baselines3": one_core(peer("sb3_ppo.py", settings | {"id": env_id}))
    }


def cheetah() -> Case:
    settings = ["env=half_cheetah", "loss=ppo", "generations=8", "eval.every=99", "eval.episodes=1"]
    alone = peer("simulator.py", {"id": "HalfCheetah-v5", "total": 60_000})
    return one_core(steady(*settings, "seed=range(8)")), {"the simulator alone": one_core(alone)}


CASES: dict[str, Callable[[], Case]] = {
    "paper-128": lambda: paper(128, 16, 7),
    "paper-32": lambda: paper(32, 16, 7),
    "paper-one": lambda: paper(128, 1, 17),
    "rejax-4x128": lambda: rejax_steady(FEW | {"total": 51_200}),
    "rejax-8x32": lambda: rejax_steady(MANY | {"total": 15_360}),
    "sb3-4x128": lambda: sb3("cartpole", "CartPole-v1", FEW | {"total": 30_720}, 1),
    "sb3-8x32": lambda: sb3("cartpole", "CartPole-v1", MANY | {"total": 15_360}, 1),
    "lander": lambda: sb3("lunar_lander", "LunarLander-v3", LANDER | {"total": 20_480}, 8),
    "cheetah": cheetah,
    "whole-4x128": lambda: rejax_whole(FEW | {"total": 500_000}, split=True),
    "whole-8x32": lambda: rejax_whole(MANY | {"total": 500_000}, split=True),
    "whole-4x128-unsplit": lambda: rejax_whole(FEW | {"total": 500_000}, split=False),
}


def run_case(name: str, repeats: int) -> None:
    ours, setups = CASES[name]()
    whole = name.startswith("whole")

    def speed(found: dict[str, Any]) -> float:
        return 1 / found["seconds"] if whole else found["rate"]

    best = next(iter(setups))
    if len(setups) > 1:
        best = max(setups, key=lambda setup: speed(setups[setup]()))
    if whole:
        ours(), setups[best]()
    pairs = [(ours(), setups[best]()) for _ in range(repeats)]
    print(f"{name}: {spread([speed(a) / speed(b) for a, b in pairs], '.2f')} times {best}")
    for who, runs in zip(("statewise", best), zip(*pairs, strict=True), strict=True):
        key, form, unit = ("seconds", ".1f", "s") if whole else ("rate", ",.0f", "steps/s")
        memory, score = (median(run[x] for run in runs) for x in ("megabytes", "score"))
        figure = spread([run[key] for run in runs], form)
        print(f"  {who}: {figure} {unit}, {memory:,.0f} MB, score {score:.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for case in arguments.cases or CASES:
        run_case(case, arguments.repeats)
