"""A simulator that steps all its copies in one call: a Gymnasium vector environment, or EnvPool."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from statewise.envs.build import add_wrappers, make_vector_env
from statewise.envs.masks import METHOD
from statewise.errors import UserError
from statewise.networks.spaces import MASK
from statewise.spec import Env

# Copy i gets a seed plus i, and EnvPool takes 31 bits. Evaluation's seeds lie above training's.
SEEDS, EVALUATION_SEEDS = 2**29, 2**30


class Batched:
    """The simulator with its wrappers, which gives each copy's results apart."""

    def __init__(self, settings: Env, copies: int, seed: int, cores: int = 1, **extra: Any) -> None:
        self._ledger = _Ledger(_without_same_step(settings, copies, seed, cores, **extra))
        self.envs: VectorEnv = add_wrappers(self._ledger, settings)
        self._seed = None if settings.vector == "envpool" else seed  # That took it when made.
        self._space = batch_space(self.envs.single_observation_space, copies)
        self.mode = _autoreset_mode(self.envs, settings)
        self.masks = _mask_method(self.layers)

    @property
    def unshaped_reward(self) -> np.ndarray:
        return self._ledger.reward

    @property
    def layers(self) -> list[Any]:
        """Each wrapper from the outermost inwards, and then the simulator itself."""
        layers: list[Any] = [self.envs]
        while isinstance(layers[-1], gymnasium.vector.VectorWrapper):
            layers.append(layers[-1].env)
        return layers

    def reset(self) -> tuple[Any, dict[str, Any]]:
        seen, info = self.envs.reset(seed=self._seed)
        if not isinstance(info, Mapping):
            raise TypeError(f"its info should be a dict of arrays, not a {type(info).__name__}")
        return seen, info

    def observations(self, batch: Any) -> list[Any]:
        return list(iterate(self._space, batch))

    def infos(self, info: Mapping[str, Any], with_masks: bool) -> list[dict[str, Any]]:
        infos = [info_of(info, index) for index in range(self.envs.num_envs)]
        if with_masks and self.masks:
            return [{MASK: mask} | own for mask, own in zip(self.masks(), infos, strict=True)]
        return infos


class _Ledger(gymnasium.vector.VectorWrapper):
    """Keeps the latest rewards that passed through it."""

    reward: np.ndarray

    def step(self, actions: Any) -> Any:
        step = self.env.step(actions)
        self.reward = np.array(step[1], float)
        return step


def batch_of_one(space: gymnasium.Space, sample: Any) -> Any:
    empty: Any = create_empty_array(space, 1)
    return concatenate(space, [sample], empty)


def info_of(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """One copy's part of a vector `info`, in which `_KEY` says which copies have `KEY`."""
    own = {}
    for key, values in info.items():
        if str(key).startswith("_") or (f"_{key}" in info and not info[f"_{key}"][index]):
            continue
        if isinstance(values, Mapping):
            own[key] = info_of(values, index)
        elif isinstance(values, np.ndarray) and values.ndim and index < len(values):
            own[key] = values[index]
    return own


def _autoreset_mode(envs: VectorEnv, settings: Env) -> AutoresetMode:
    """Gymnasium's own classes share their metadata with others, so their attribute comes first."""
    mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
    if mode not in (*AutoresetMode, *(x.value for x in AutoresetMode)):
        raise UserError(
            f"env.id={settings.id} does not say how it resets. Set metadata['autoreset_mode'] to "
            "one of gymnasium.vector.AutoresetMode."
        )
    return AutoresetMode(mode)


def _without_same_step(settings: Env, *arguments: int, **extra: Any) -> VectorEnv:
    """Gymnasium's own classes leave the reset to us, where they would do it in the same step.

    The transitions are the same. But they keep no copy of an episode's last observation, so a reset
    may overwrite it, and its action mask could no longer be asked for.
    """
    options = settings.kwargs.get("vector_kwargs")
    if isinstance(options, dict) and options.get("autoreset_mode") == AutoresetMode.SAME_STEP.value:
        extra["vector_kwargs"] = options | {"autoreset_mode": AutoresetMode.DISABLED}
    envs = make_vector_env(settings, *arguments, **extra)
    if isinstance(envs, SyncVectorEnv) and envs.autoreset_mode == AutoresetMode.SAME_STEP:
        envs.autoreset_mode = AutoresetMode.DISABLED
    return envs


def _mask_method(layers: list[Any]) -> Callable[[], Any] | None:
    for layer in layers:
        if callable(method := getattr(layer, METHOD, None)):
            return method
    inner = layers[-1]
    is_gymnasiums = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
    if is_gymnasiums and inner.call("has_wrapper_attr", METHOD)[0]:
        return partial(inner.call, METHOD)
    return None
