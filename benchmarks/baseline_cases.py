"""The cases of compare.py beyond PPO on a perceptron. We train 8 seeds, but 1 of Pong."""

from collections.abc import Callable
from typing import Any

from cases import KEYS, Case, one_core, rejax_setups
from measuring import peer

SEEDS = 8
STEADY = ["eval.every=999999", "eval.episodes=1", "eval.max_steps=10"]
MINATAR = {"envs": 8, "steps": 128, "epochs": 4, "minibatches": 4, "lr": 1e-3}


def transitions(settings: dict[str, Any]) -> list[str]:
    """As in Rejax, each copy takes one step, and then come some updates."""
    return [
        *(f"rollout.envs={settings['envs']}", "rollout.steps=1", "replay.warmup=0"),
        *(f"replay.sample={settings['batch']}", f"update.minibatches={settings['updates']}"),
        *(f"policy.width={settings['width']}", f"total_steps={settings['total']}"),
        *(f"seed=range({SEEDS})", "replay.n_step=1", f"replay.size={settings['size']}"),
        *STEADY,
    ]


def rejax_transitions(algorithm: str, settings: dict[str, Any], **options: Any) -> dict[str, Any]:
    options |= {"num_envs": settings["envs"], "num_epochs": settings["updates"], "fill_buffer": 0}
    options |= {"batch_size": settings["batch"], "agent_kwargs": {"activation": "relu"}}
    options["buffer_size"] = settings["size"]  # Its time for each minibatch grows with this.
    given = {"algorithm": algorithm, "options": options, "total": settings["total"]}
    return rejax_setups(given, SEEDS)


def sac(package: str, width: int, total: int) -> Case:
    settings = {"envs": 16, "updates": 16, "batch": 256, "width": width, "total": total}
    settings["size"] = 1024
    ours = ["env=pendulum", "loss=sac", f"critic.width={width}", *transitions(settings)]
    if package == "rejax":
        options = {"env": "Pendulum-v1", "hidden_layer_sizes": [width, width], "polyak": 0.995}
        return Case(ours, rejax_transitions("SAC", settings, **options))
    theirs = peer("sb3_sac.py", settings | {"package": package, "total": 2 * total})
    return Case(ours, {package: one_core(theirs)})


def dqn(envs: int, updates: int, batch: int, size: int, total: int) -> Case:
    settings = {"envs": envs, "updates": updates, "batch": batch, "width": 64, "total": total}
    settings["size"] = size
    options = {"env": "CartPole-v1", "max_grad_norm": 10, "target_update_freq": 512, "polyak": 0}
    ours = ["env=cartpole", "loss=dqn", *transitions(settings)]
    return Case(ours, rejax_transitions("DQN", settings, **options))


def pqn(envs: int, steps: int, epochs: int, minibatches: int, total: int) -> Case:
    sizes = {"envs": envs, "steps": steps, "epochs": epochs, "minibatches": minibatches}
    ours = [f"{KEYS[key]}={value}" for key, value in (sizes | {"total": total}).items()]
    ours += ["env=cartpole", "loss=pqn", "policy.width=64", f"seed=range({SEEDS})", *STEADY]
    options = {f"num_{key}": value for key, value in sizes.items()}
    options |= {"env": "CartPole-v1", "max_grad_norm": 10}
    return Case(ours, rejax_setups({"algorithm": "PQN", "options": options, "total": total}, SEEDS))


def like_sb3(task: str, settings: dict[str, Any]) -> list[str]:
    """Our overrides for what peers/sb3_networks.py trains."""
    own = {
        "minatar": [
            *("env=gym", "env.id=MinAtar/SpaceInvaders-v1", "critic.shared=true"),
            *("policy.width=128", "policy.depth=1", "policy.activation=relu"),
        ],
        "pong": ["env=atari"],
        "popgym": ["env=gym", "env.id=popgym-RepeatPreviousEasy-v0", "network=gru"],
    }
    common = ["loss=ppo", "entropy.bonus=0.01"]
    common += ["normalize.observations=false", "normalize.rewards=false"]
    return own[task] + common + [f"{KEYS[key]}={value}" for key, value in settings.items()]


def network(task: str, settings: dict[str, Any], seeds: int = SEEDS) -> Case:
    setups = {"Stable-Baselines3": {}}
    if task == "popgym":
        setups = {"RecurrentPPO with a GRU": {"gru": True}, "RecurrentPPO with its LSTM": {}}
    peers = {
        name: one_core(peer("sb3_networks.py", settings | own | {"task": task}))
        for name, own in setups.items()
    }
    ours = [*like_sb3(task, settings), f"seed=range({seeds})", *STEADY]
    return Case(ours, peers, has_convolutions=task != "popgym")


def tokens(generations: int) -> Case:
    ours = ["env=tokens", "loss=grpo", f"generations={generations}", "schedule.lr=1"]
    theirs = one_core(peer("plain_tokens.py", {"generations": generations}))
    return Case([*ours, f"seed=range({SEEDS})", "eval.every=999999"], {"plain PyTorch": theirs})


CASES: dict[str, Callable[[], Case]] = {
    "sac-sb3": lambda: sac("stable_baselines3", 256, 320),
    "sac-sbx": lambda: sac("sbx", 256, 320),
    "sac-rejax": lambda: sac("rejax", 256, 160),
    "sac-rejax-64": lambda: sac("rejax", 64, 960),
    "dqn-128x32": lambda: dqn(128, 32, 64, 10_000, 12_800),
    "dqn-10x5": lambda: dqn(10, 5, 100, 10_000, 3_000),
    "dqn-small-replay": lambda: dqn(128, 32, 64, 1024, 12_800),
    "pqn-16x32": lambda: pqn(16, 32, 4, 8, 51_200),
    "pqn-64x64": lambda: pqn(64, 64, 2, 16, 163_840),
    "gru": lambda: network("popgym", MINATAR | {"envs": 4, "total": 10_240}),
    "minatar": lambda: network("minatar", MINATAR | {"total": 16_384}),
    "pong": lambda: network("pong", MINATAR | {"lr": 2.5e-4, "total": 5_120}, seeds=1),
    "tokens": lambda: tokens(150),
}
