"""A simulator that steps all its copies in one call: a Gymnasium vector environment, or EnvPool."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from statewise.envs.build import add_wrappers, make_vector_env
from statewise.envs.masks import LATE_MASK, METHOD, MaskReader
from statewise.envs.simulator import numbers_in
from statewise.envs.simulators import Simulators, fault
from statewise.envs.traits import Traits
from statewise.errors import EnvError, UserError
from statewise.generators import OwnGenerators
from statewise.networks.actions import split_rows
from statewise.networks.leaves import nested
from statewise.networks.spaces import MASK, Layout
from statewise.spec import Env

# Copy i gets a seed plus i, and EnvPool takes 31 bits. Evaluation's seeds lie above training's.
SEEDS, EVALUATION_SEEDS = 2**29, 2**30
ENVPOOLS_OWN = ("env_id", "elapsed_step", "reward", "terminated")  # Keys of its info.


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


class BatchedSimulators(Simulators):
    """In next-step mode, the dummy step after an episode's end is reported as cut short at once.

    The simulator is made again for each seed, so no evaluation remembers an earlier one.
    """

    def __init__(
        self,
        settings: Env,
        layout: Layout,
        copies: int,
        traits: Traits,
        seed: int = 0,
        cores: int = 1,
    ) -> None:
        super().__init__(settings, layout, copies)
        self._watches_for_masks = traits.watches_for_masks
        self._seed, self._cores = seed, cores
        self._batched: Batched | None = None
        self._masks = MaskReader(layout.action)
        leaf, *others = layout.row
        is_plain = not (others or leaf.path or leaf.counts)
        self._plain = ((copies, *leaf.shape), np.dtype(leaf.dtype)) if is_plain else None
        self._ended = np.zeros(copies, bool)
        self._counted = np.ones(copies, bool)  # Those whose episodes are reported.
        self._earned = np.zeros(copies)
        self._dummies: list[np.ndarray] = []

    def start(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._begin(int(rng.integers(SEEDS)))

    def start_evaluation(self, seed: int, episodes: range) -> None:
        self._steps, self._counted = 0, np.arange(self.copies) < len(episodes)
        rng = np.random.default_rng([seed, episodes.start])
        self._begin(EVALUATION_SEEDS + int(rng.integers(SEEDS)))

    def _begin(self, seed: int) -> None:
        self.close()
        with OwnGenerators(self._seed):
            self._batched = Batched(self.settings, self.copies, seed, self._cores)
        self.has_dummy_steps = self._batched.mode == AutoresetMode.NEXT_STEP
        self._ended[:], self._earned[:], self._dummies = False, 0, []
        try:
            with OwnGenerators(seed):
                self._write_all(self.observation, *self._batched.reset())
        except (Exception, SystemExit) as error:
            raise fault(error, "in reset") from error

    def step(self) -> None:
        self._begin_step()
        try:
            self._step()
        except (Exception, SystemExit) as error:
            raise fault(error, self._this_step()) from error
        self._check_finite()

    def _step(self) -> None:
        assert self._batched
        batched, actions = self._batched, self.layout.action
        batches = [x.numpy().copy() for x in split_rows(actions, torch.from_numpy(self.action))]
        seen, reward, terminated, truncated, info = batched.envs.step(
            nested(actions.leaves, batches)
        )
        if self._watches_for_masks and MASK in info:
            raise EnvError(LATE_MASK)
        self.reward[:], self.terminated[:], self.truncated[:] = reward, terminated, truncated
        dummy, self._ended = self._ended, (self.terminated + self.truncated) > 0
        self._earned += batched.unshaped_reward
        ends = np.flatnonzero(self._ended).tolist()

        self._write_all(self.next_observation, seen, info, batched.mode != AutoresetMode.SAME_STEP)
        self.observation[...] = self.next_observation
        for index in ends:
            last = info_of(info, index)
            if batched.mode == AutoresetMode.SAME_STEP:
                if "final_obs" not in last:
                    raise EnvError("The environment resets in the same step, and gave no final_obs")
                final, last = last["final_obs"], last.get("final_info", {})
                self._write_one(self.next_observation, index, final, last, at_end=True)
            self._record_episode(index, last)
        if batched.mode == AutoresetMode.DISABLED and ends:
            self._reset_some(ends)
        if self.has_dummy_steps:
            self._mark_dummies(dummy)

    def _reset_some(self, ends: list[int]) -> None:
        assert self._batched
        rows = self.observation.copy()
        self._write_all(rows, *self._batched.envs.reset(options={"reset_mask": self._ended.copy()}))
        self.observation[ends] = rows[ends]

    def _mark_dummies(self, dummy: np.ndarray) -> None:
        assert self._batched
        if (dummy & (self._ended | (self._batched.unshaped_reward != 0))).any():
            raise EnvError(
                "The environment says that it resets in the step after an episode's end, and that "
                "step paid a reward or ended an episode. Check its metadata['autoreset_mode']"
            )
        self.truncated[dummy] = 1
        if self._rng is not None:
            self._dummies.append(dummy)

    def _write_all(self, rows: np.ndarray, seen: Any, info: Any, at_end: bool = False) -> None:
        """`at_end` says that these are the last observations of any episodes that have ended."""
        assert self._batched
        if isinstance(seen, np.ndarray) and (seen.shape, seen.dtype) == self._plain:
            rows[...] = seen.reshape(rows.shape)
            return
        masked = self.layout.masked
        infos = self._batched.infos(info, with_masks=True) if masked else [{}] * self.copies
        for index, observation in enumerate(self._batched.observations(seen)):
            self._write_one(rows, index, observation, infos[index], at_end)

    def _write_one(self, rows: np.ndarray, index: int, seen: Any, info: Any, at_end: bool) -> None:
        if self.layout.masked:
            flags = (self.terminated[index], self.truncated[index]) if at_end else ()
            seen = self._masks.read(seen, info, *flags)
        self._write(rows[index], seen)

    def _record_episode(self, index: int, info: Any) -> None:
        if self._counted[index]:
            ours = ENVPOOLS_OWN if self.settings.vector == "envpool" else ()
            self._infos.append({k: x for k, x in numbers_in(info).items() if k not in ours})
            self._unshaped_returns.append(float(self._earned[index]))
        self._earned[index] = 0
        if self._rng is None:
            self._counted[index] = False

    def take_dummies(self) -> np.ndarray:
        dummies, self._dummies = self._dummies, []
        return np.array(dummies)

    def unfinished_unshaped_returns(self) -> list[float]:
        return self._earned[self._counted].tolist()

    def save(self) -> dict[str, Any]:
        return {"steps": self._steps, "actions": []}

    def restore(self, saved: dict[str, Any], observation: np.ndarray) -> list[int]:
        assert self._rng is not None, "restore comes after start"
        self._steps = int(saved["steps"])
        self.start(self._rng)
        self.notes.append(
            "The resume was not exact: a vectorised simulator's state cannot be saved, so its "
            "episodes restarted."
        )
        return list(range(self.copies))

    def close(self) -> None:
        batched, self._batched = self._batched, None
        if batched:
            batched.envs.close()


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


class OneCopy(gymnasium.Env):
    """A vectorised simulator as an ordinary environment, for one episode at a time."""

    def __init__(self, settings: Env, **extra: Any) -> None:
        self._make = partial(Batched, settings, 1, **extra)
        self.batched = self._make(seed=0)
        envs = self.batched.envs
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self.metadata, self.render_mode = dict(envs.metadata), extra.get("render_mode")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.close()
        self.batched = self._make(seed=(seed or 0) % SEEDS + EVALUATION_SEEDS)
        return self._own(*self.batched.reset())

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch = batch_of_one(self.action_space, action)
        seen, reward, terminated, truncated, info = self.batched.envs.step(batch)
        observation, own = self._own(seen, info)
        return observation, float(reward[0]), bool(terminated[0]), bool(truncated[0]), own

    def _own(self, seen: Any, info: Any) -> tuple[Any, dict[str, Any]]:
        return deepcopy(self.batched.observations(seen)[0]), self.batched.infos(info, True)[0]

    def render(self) -> Any:
        frames: Any = self.batched.envs.render()
        return frames[0]

    def close(self) -> None:
        self.batched.envs.close()
