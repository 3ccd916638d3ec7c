"""Finds a Gymnasium environment's traits, by playing the same few episodes in several ways.

This runs the user's code and spoils whatever state it shares, so it belongs in a process that is
thrown away.
"""

import inspect
import random
import re
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium import wrappers
from gymnasium.utils.env_checker import data_equivalence
from torch.utils._pytree import tree_map

from statewise.envs.build import layout_of
from statewise.envs.masks import Masked, made_allowed, refuse_hidden_mask
from statewise.envs.observations import empty_rows, observation_writer
from statewise.envs.simulator import LocalSimulator, as_number, spaces_of
from statewise.envs.snapshot import (
    differences,
    holds_floats,
    instance_state,
    is_bundled,
    layers,
    modules_of,
    shared_state,
    users_classes,
)
from statewise.envs.traits import SEED_BITS, Traits
from statewise.errors import UserError, describe, system_fault
from statewise.generators import GENERATORS
from statewise.networks.spaces import Layout
from statewise.spec import Env, Spec

STEPS = 100  # In each play, unless the simulator is too slow for so many.
SECONDS = 1.0
FEWEST_STEPS = 3
NARROWER_SEEDS = (31, 30, 24, 16)  # Bits to try, if it refuses a seed of `SEED_BITS`.
OWN_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)

# A draw that is too rare for the experiments to meet may still be seen in the source.
_DRAWS = {
    "numpy": r"\b(np|numpy)\.random\.(?!default_rng)[a-z_]+\(",
    "random": r"(?<![\w.])random\.[a-z_]+\(",
    "torch": r"\btorch\.(rand|normal|multinomial|bernoulli)",
}


class Examined(NamedTuple):
    layout: Layout
    traits: Traits
    modules: list[str]  # Those that define it. Their variables should stay as they are.
    wrapper_kinds: list[str]  # What each of env.wrappers changes: see `_wrapper_kind`.


# Takes what will hold if the process now crashes, and whether it also holds if it gets stuck.
Provisional = Callable[[Examined, bool], None]


def examine(spec: Spec, provisional: Provisional) -> Examined:
    """Raises UserError if the run's environment cannot be trained on."""
    first = LocalSimulator(spec.env, Traits(masks=spec.policy.masks), seed=0)
    try:
        layout = layout_of(first.env).seen_by(spec.network)
        return _examine(spec.env, first, layout, provisional)
    finally:
        with suppress(Exception, SystemExit):  # Training warns of it.
            first.close()


def _examine(
    settings: Env, first: LocalSimulator, layout: Layout, provisional: Provisional
) -> Examined:
    refuse_normalizers(list(layers(first.env)))
    before = _positions(first.env)
    _first_steps(first, layout)
    kinds = [_wrapper_kind(wrapper) for wrapper in reversed(first.added_wrappers())]
    if len(kinds) != len(settings.wrappers):  # One of them added more of its own.
        kinds = ["other"] * len(settings.wrappers)
    stacks = any(isinstance(x, wrappers.FrameStackObservation) for x in layers(first.env))
    plain = Traits(masks=first.masks is not None)
    wants_masks = first.masks is not None and bool(layout.action.counts)

    def found(traits: Traits, modules: list[str]) -> Examined:
        masked = bool(first.masks and first.masks.has_found)
        traits = replace(
            traits, masks=masked, stacks_frames=stacks, time_limit=_time_limit(first.env)
        )
        traits = replace(traits, watches_for_masks=wants_masks and not masked)
        return Examined(replace(layout, masked=masked), traits, modules, kinds)

    def isolated(traits: Traits) -> Examined:
        return found(replace(traits, own_process=True), [])

    if _is_wholly_bundled(first.env):
        timing = _Experiments(settings, first, layout, plain)
        timing.find_step_time()
        return found(timing.traits, [])

    seed_bits, modules = _seed_bits(first.env), modules_of(first.env)
    cautious = isolated(Traits(list(GENERATORS), samples_spaces=True, seed_bits=seed_bits))
    provisional(cautious, False)
    experiments = _Experiments(settings, first, layout, replace(plain, seed_bits=seed_bits))
    try:
        experiments.find_step_time()
        experiments.find_random_draws(before)
        experiments.find_state(modules)
    except _RefusalError:
        raise
    except (Exception, SystemExit) as error:
        if system_fault(error):
            raise
        return cautious  # A fault so far into an episode may be rare. It fails the runs it meets.
    provisional(isolated(experiments.traits), True)
    if experiments.traits.own_process or not experiments.can_share():
        return isolated(experiments.traits)
    return found(experiments.traits, modules)


def _time_limit(env: gymnasium.Env) -> int | None:
    """None if there is none, or if a wrapper above it may take several steps at a time."""
    limits = []
    for layer in layers(env):
        if isinstance(layer, wrappers.TimeLimit):
            limits.append(layer._max_episode_steps)
        elif _wrapper_kind(layer) == "other":
            break
    return min(limits, default=None)


def _is_wholly_bundled(env: gymnasium.Env) -> bool:
    entry_point = str(getattr(env.unwrapped.spec, "entry_point", ""))
    registered = entry_point.startswith(("gymnasium.", "statewise."))
    return registered and all(is_bundled(type(layer)) for layer in layers(env))


class _RefusalError(UserError):
    def __init__(self, wrapper: str) -> None:
        super().__init__(
            f"The wrapper {wrapper} keeps statistics from one episode to the next. Evaluation, "
            "checkpoints and the stored policy would not have them, so its scores would be wrong. "
            "Remove it: normalize.observations=true and normalize.rewards=true do this safely."
        )


def refuse_normalizers(all_layers: list[Any]) -> None:
    families = wrappers, wrappers.vector
    refused = tuple(x for own in families for x in (own.NormalizeObservation, own.NormalizeReward))
    for layer in all_layers:
        if isinstance(layer, refused):
            raise _RefusalError(type(layer).__name__)


def _wrapper_kind(wrapper: Any) -> str:
    """The one thing that it can change: the reward, observation or action. Otherwise "other"."""
    kind = type(wrapper)
    if all(x.__module__.startswith("gymnasium.") for x in (kind.step, kind.reset)):
        if isinstance(wrapper, gymnasium.RewardWrapper):
            return "reward"
        if isinstance(wrapper, gymnasium.ObservationWrapper | wrappers.FrameStackObservation):
            return "observation"
        if isinstance(wrapper, gymnasium.ActionWrapper):
            return "action"
    return "other"


def _first_steps(simulator: LocalSimulator, layout: Layout) -> None:
    name, row = type(simulator.env.unwrapped).__name__, empty_rows(layout, 1)[0]
    write = observation_writer(layout)
    try:
        write(row, observation := simulator.reset(1))
        if simulator.masks and layout.action.counts and not simulator.masks.has_found:
            refuse_hidden_mask(layer.observation_space for layer in layers(simulator.env))
        action = _allowed(_actions(simulator.env, 1)[0], observation, layout, 0)
        observation, reward, _, _, _ = simulator.step(action)
        write(row, observation)
        as_number(reward)
    except UserError as error:
        raise UserError(f"{name}: {error}.") from error
    except (Exception, SystemExit) as error:
        message = f"{name} raised {describe(error)} in its first steps."
        if "values to unpack" in str(error):
            message += " step should return (observation, reward, terminated, truncated, info)."
        raise UserError(message) from error


def _warn_of_rounding(observations: np.ndarray) -> None:
    size, spread = np.abs(observations).max(0), np.ptp(observations, axis=0)
    rounded = (observations.astype(np.float32) != observations).any(0)
    lost = rounded & (size > 1e4) & (spread > 0) & (spread < 32 * np.finfo(np.float32).eps * size)
    for feature in np.flatnonzero(lost)[:1]:
        warnings.warn(
            f"Feature {feature} of the observation varies by {spread[feature]:.3g} around "
            f"{size[feature]:.3g}. The policy sees it as float32, which loses that. Subtract the "
            "offset in the environment.",
            stacklevel=1,
        )


def _actions(env: gymnasium.Env, count: int) -> list[Any]:
    """Random actions, of the types that training gives."""
    space = deepcopy(env.action_space)
    space.seed(0)
    samples = [space.sample() for _ in range(count)]
    return [int(x) for x in samples] if isinstance(space, gymnasium.spaces.Discrete) else samples


def _allowed(action: Any, observation: Any, layout: Layout, seed: int) -> Any:
    if isinstance(observation, Masked) and observation.mask is not None:
        return made_allowed(action, observation.mask, layout.action, seed)
    return action


def _seed_bits(env: gymnasium.Env) -> int:
    for bits in (SEED_BITS, *NARROWER_SEEDS):
        with suppress(Exception, SystemExit):
            env.reset(seed=2**bits - 1)
            return bits
    return SEED_BITS  # Whatever is wrong, it is not the size of the seed.


def _positions(env: gymnasium.Env) -> dict[str, Any]:
    """How far each generator has got that `reset` does not seed."""
    positions = {name: generator.position() for name, generator in GENERATORS.items()}
    positions["spaces"] = [
        part.np_random.bit_generator.state for space in spaces_of(env) for part in _parts(space)
    ]
    return positions


def _source(env: gymnasium.Env) -> str:
    """That of its methods. Those that were typed at a prompt have none."""
    kinds = users_classes(env)
    texts = []
    for method in (x for kind in kinds for x in vars(kind).values() if inspect.isfunction(x)):
        if method.__name__ != "__init__":  # Every constructor has generators of its own.
            with suppress(OSError):
                texts.append(inspect.getsource(method))
    return "".join(texts)


def _parts(space: gymnasium.Space) -> Iterator[gymnasium.Space]:
    yield space
    if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
        for part in space.values() if isinstance(space, gymnasium.spaces.Dict) else space:
            yield from _parts(part)


class _Experiments:
    """Each play gives a table, with a row for each step and a column for each number in it."""

    def __init__(
        self, settings: Env, first: LocalSimulator, layout: Layout, traits: Traits
    ) -> None:
        self.settings, self.first, self.layout, self.traits = settings, first, layout, traits
        self.actions = _actions(first.env, STEPS)
        self._durations: list[float] = []
        self._taps = [_Tap(layer) for layer in layers(first.env)]
        first.adopt(traits)

    def _steps(self, simulator: LocalSimulator, seed: int = 0) -> Iterator[np.ndarray]:
        ended, write = True, observation_writer(self.layout.as_floats())
        for step, action in enumerate(self.actions):
            row = np.zeros(self.layout.features + 3)
            if ended:
                own_seed = (seed + step + 1) << (SEED_BITS - self.traits.seed_bits)
                observation = simulator.reset(own_seed)
            own = _allowed(deepcopy(action), observation, self.layout, step)
            began = time.perf_counter()
            observation, reward, terminated, truncated, _ = simulator.step(own)
            self._durations.append(time.perf_counter() - began)
            ended = bool(terminated or truncated)
            write(row[:-3], observation)
            row[-3:] = as_number(reward), ended, simulator.unshaped_return()
            yield np.nan_to_num(row)

    def _play(self, simulator: LocalSimulator) -> np.ndarray:
        return np.array(list(self._steps(simulator)))

    def _learn(self, **traits: Any) -> None:
        self.traits = replace(self.traits, **traits)
        self.first.adopt(self.traits)

    def find_step_time(self) -> None:
        """The first play. It also decides how long the others are."""
        deadline = time.monotonic() + SECONDS
        rows = []
        for row in self._steps(self.first):
            rows.append(row[: self.layout.features])
            if time.monotonic() > deadline and len(rows) >= FEWEST_STEPS:
                self.actions = self.actions[: len(rows)]
                break
        _warn_of_rounding(np.array(rows))
        self._learn(step_seconds=median(self._durations))

    def find_random_draws(self, before: dict[str, Any]) -> None:
        after, source = _positions(self.first.env), _source(self.first.env)
        drawn = [x for x in GENERATORS if before[x] != after[x] or re.search(_DRAWS[x], source)]
        self._learn(generators=drawn, samples_spaces=before["spaces"] != after["spaces"])

    def find_state(self, modules: list[str]) -> None:
        fresh = instance_state(self.first.env)
        self.alone = self._play(self.first)
        if not (self.traits.generators or self.traits.samples_spaces):
            # A warm-up may soon be over, so the first two plays are compared as well.
            changed = differences(fresh, instance_state(self.first.env))
            self._refuse_statistics([x for x in changed if not self._has_own_generator(x)])
        own, shared = instance_state(self.first.env), shared_state(modules)
        again: list[np.ndarray] = []
        for row in self._steps(self.first):
            if not again and shared_state(modules) != shared:  # Midway, unlike at the end.
                self._learn(own_process=True)
            again.append(row)
        if shared_state(modules) != shared:
            self._learn(own_process=True)
        self.steady = (self.alone == again).all(0)  # The columns that repeat.
        if not self.steady.all():
            self._learn(repeats=False)
            after = instance_state(self.first.env)
            self._refuse_statistics(
                [x for x in differences(own, after) if holds_floats(after.get(x, ""))]
            )

    def _has_own_generator(self, path: str) -> bool:
        """Whether the layer with this attribute has one, which may explain any difference."""
        owners = [x for x in layers(self.first.env) if path.startswith(f"{type(x).__name__}.")]
        return any(isinstance(x, OWN_GENERATORS) for y in owners for x in vars(y).values())

    def _refuse_statistics(self, changed: list[str]) -> None:
        """If one of these attributes of a wrapper made the last two plays differ."""
        last = slice(-2 * len(self.actions), None)
        for outer, inner in pairwise(self._taps):
            name = type(outer.layer).__name__
            parts = [outer.observations], [inner.observations]
            # Scores are taken beneath env.wrappers, so those may do as they like with rewards.
            if outer.layer not in self.first.added_wrappers():
                parts = [outer.observations, outer.rewards], [inner.observations, inner.rewards]
            pairs = zip(*parts, strict=True)
            alters = any(_repeats(y[last]) and not _repeats(x[last]) for x, y in pairs)
            if alters and any(x.startswith(f"{name}.") for x in changed):
                raise _RefusalError(name)

    def can_share(self) -> bool:
        """Whether a copy plays the same beside another, after it closes, and when made later."""
        try:
            second = LocalSimulator(self.settings, self.traits, seed=0)
            plays = [self._play_beside(second)]
            # Some columns change only slowly.
            steady = self.steady & (self._play(self.first) == self.alone).all(0)
            second.close()
            plays.append(self._play(self.first))
            with closing(LocalSimulator(self.settings, self.traits, seed=0)) as later:
                _first_steps(later, self.layout)
                plays.append(self._play(later))
        except (Exception, SystemExit) as error:
            if system_fault(error):
                raise
            return False
        return all((play == self.alone)[:, steady].all() for play in plays)

    def _play_beside(self, other: LocalSimulator) -> np.ndarray:
        disturbance, rows = self._steps(other, seed=STEPS), []
        for row in self._steps(self.first):
            rows.append(row)
            next(disturbance)
        return np.array(rows)


class _Tap:
    """From now on, records what one layer's `step` returns."""

    def __init__(self, layer: Any) -> None:
        self.layer, self._step = layer, layer.step
        self.observations: list[Any] = []
        self.rewards: list[Any] = []
        layer.step = self._record

    def _record(self, action: Any) -> Any:
        step = self._step(action)
        self.observations.append(tree_map(_kept, step[0]))
        self.rewards.append(as_number(step[1]))
        return step


def _kept(part: Any) -> Any:
    """A copy of a part of an observation or, for an image, a checksum."""
    if isinstance(part, np.ndarray) and part.ndim > 1 and not part.dtype.hasobject:
        return zlib.crc32(part.tobytes())
    return deepcopy(part)


def _repeats(two_plays: list[Any]) -> bool:
    half = len(two_plays) // 2
    return data_equivalence(tuple(two_plays[:half]), tuple(two_plays[half:]), exact=True)
