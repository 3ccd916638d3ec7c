"""The cases of compare.py that train perceptrons with PPO or the paper's recipe."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from measuring import CORES, measure, peer

Contender = Callable[[], dict[str, Any]]


class Case(NamedTuple):
    overrides: list[str]
    peers: dict[str, Contender]  # The set-ups of one peer.
    whole: bool = False  # The whole command is timed, and not the steady rate.
    has_convolutions: bool = False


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
ODD = {
    "envs": 12,
    "steps": 50,
    "epochs": 6,
    "minibatches": 3,
    "width": 80,
    "lr": 1e-3,
    "gamma": 0.99,
    "lam": 0.95,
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
    "width": "policy.width",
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
    given.append(f"critic.width={settings.get('width', 64)}")
    return [f"env={env}", *PLAIN_PPO, *given, f"seed=range({seeds})"]


def one_core(command: list[str]) -> Contender:
    return lambda: measure(command)


def paper(width: int, seeds: int, generations: int) -> Case:
    ours = [f"policy.width={width}", f"seed=range({seeds})", f"generations={generations}"]
    theirs = peer("plain.py", {"width": width, "generations": generations, "seed": 0})
    return Case(["loss=hinge", *ours], {"plain PyTorch": one_core(theirs)})


def rejax_ppo(settings: dict[str, Any]) -> dict[str, Any]:
    layers = (settings.get("width", 64),) * 2
    options = {
        **{"env": "CartPole-v1", "ent_coef": 0.0, "max_grad_norm": 0.5},
        "agent_kwargs": {"activation": "tanh", "hidden_layer_sizes": layers},
        **{f"num_{key}": settings[key] for key in ("envs", "steps", "epochs", "minibatches")},
        **{"learning_rate": settings["lr"], "gamma": settings["gamma"]},
        "gae_lambda": settings["lam"],
    }
    return {"algorithm": "PPO", "options": options, "total": settings["total"]}


def rejax_setups(settings: dict[str, Any], seeds: int) -> dict[str, Contender]:
    theirs = settings | {"seeds": seeds, "steady": True}
    return {
        f"Rejax, {way}": one_core(peer("rejax_any.py", theirs | {"batching": way}))
        for way in ("vmap", "map")
    }


def rejax_steady(settings: dict[str, Any], seeds: int = 16) -> Case:
    return Case(ppo("cartpole", settings, seeds), rejax_setups(rejax_ppo(settings), seeds))


def rejax_whole(settings: dict[str, Any]) -> Case:
    parts = len(CORES)
    base = rejax_ppo(settings) | {"steady": False, "batching": "vmap"}
    base["seeds"] = math.ceil(16 / parts)
    commands = [peer("rejax_any.py", base | {"first": part}) for part in range(parts)]
    peers = {"Rejax, a process for each core": lambda: measure(*commands)}
    return Case([*ppo("cartpole", settings, 16), "eval.episodes=128"], peers, whole=True)


def sb3(env: str, env_id: str, settings: dict[str, Any], seeds: int) -> Case:
    peers = {"Stable-Baselines3": one_core(peer("sb3_ppo.py", settings | {"id": env_id}))}
    return Case([*ppo(env, settings, seeds), "eval.episodes=4"], peers)


def own_module(settings: dict[str, Any]) -> Case:
    ours = [x for x in ppo("cartpole", settings, 16) if ".width" not in x]
    ours += ["policy._target_=residual.Residual", "critic._target_=residual.Residual"]
    theirs = peer("sb3_ppo.py", settings | {"id": "CartPole-v1", "residual": True})
    return Case(ours, {"Stable-Baselines3": one_core(theirs)})


def cheetah() -> Case:
    settings = ["env=half_cheetah", "loss=ppo", "generations=8", "eval.every=99", "eval.episodes=1"]
    alone = peer("simulator.py", {"id": "HalfCheetah-v5", "total": 60_000})
    return Case([*settings, "seed=range(8)"], {"the simulator alone": one_core(alone)})


CASES: dict[str, Callable[[], Case]] = {
    "paper-128": lambda: paper(128, 16, 7),
    "paper-32": lambda: paper(32, 16, 7),
    "paper-one": lambda: paper(128, 1, 17),
    "rejax-4x128": lambda: rejax_steady(FEW | {"total": 51_200}),
    "rejax-8x32": lambda: rejax_steady(MANY | {"total": 15_360}),
    "rejax-12x50": lambda: rejax_steady(ODD | {"total": 24_000}),
    "rejax-one": lambda: rejax_steady(FEW | {"total": 256_000}, seeds=1),
    "sb3-4x128": lambda: sb3("cartpole", "CartPole-v1", FEW | {"total": 30_720}, 1),
    "sb3-8x32": lambda: sb3("cartpole", "CartPole-v1", MANY | {"total": 15_360}, 1),
    "own-module": lambda: own_module(FEW | {"total": 30_720}),
    "lander": lambda: sb3("lunar_lander", "LunarLander-v3", LANDER | {"total": 20_480}, 8),
    "cheetah": cheetah,
    "whole-4x128": lambda: rejax_whole(FEW | {"total": 500_000}),
    "whole-8x32": lambda: rejax_whole(MANY | {"total": 500_000}),
}
