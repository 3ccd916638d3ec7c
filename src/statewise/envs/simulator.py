"""One copy of a Gymnasium environment, given the care that its traits call for."""

from collections.abc import Callable
from itertools import takewhile
from numbers import Real
from typing import Any, Protocol

import gymnasium
import numpy as np

from statewise.envs.build import add_wrappers, import_env, layout_of, make_without_wrappers
from statewise.envs.masks import MaskReader
from statewise.envs.snapshot import Snapshot, instance_state, layers
from statewise.envs.traits import SEED_BITS, Traits
from statewise.generators import OwnGenerators
from statewise.spec import Env

Step = tuple[Any, Any, Any, Any, Any]  # Observation, reward, terminated, truncated and info.


class Simulator(Protocol):
    step: Callable[[Any], Step]

    def reset(self, seed: int) -> Any:
        """The first observation of the episode that `seed`, below 2 ** 32, names."""

    def unshaped_return(self) -> float:
        """What the environment beneath `env.wrappers` has paid since `reset`."""

    def state(self) -> Snapshot: ...

    def close(self) -> None: ...


class LocalSimulator:
    """In this process. The run's `seed` is part of whatever it draws from global generators."""

    def __init__(self, settings: Env, traits: Traits, seed: int) -> None:
        self._seed = seed
        self._ledger: _Ledger | None = None
        import_env(settings)
        with OwnGenerators(seed):
            self.env = make_without_wrappers(settings)
            if settings.wrappers:
                self._ledger = _Ledger(self.env)
                self.env = add_wrappers(self._ledger, settings)
        self.masks = MaskReader.of(self.env, layout_of(self.env).action) if traits.masks else None
        self.adopt(traits)

    def adopt(self, traits: Traits) -> None:
        """Take the care that these traits call for, from the next `reset` on."""
        self._traits, self._generators = traits, OwnGenerators(0, traits.generators)
        self.step: Callable[[Any], Step] = self.env.step
        if traits.generators or self.masks:
            self.step = self._step_with_care

    def _step_with_care(self, action: Any) -> Step:
        with self._generators:
            observation, reward, terminated, truncated, info = self.env.step(action)
            if self.masks:
                observation = self.masks.read(observation, info, terminated, truncated)
        return observation, reward, terminated, truncated, info

    def reset(self, seed: int) -> Any:
        if self._traits.generators:
            self._generators.seed((self._seed << SEED_BITS) + seed)
        if self._traits.samples_spaces:
            for index, space in enumerate(spaces_of(self.env)):
                space.seed(seed + ((index + 1) << SEED_BITS))
        if self._ledger:
            self._ledger.paid = 0.0
        # Dropping the low bits keeps evaluation's seeds above all of training's.
        with self._generators:
            first = self.env.reset(seed=seed >> (SEED_BITS - self._traits.seed_bits))
            if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)):
                name = type(self.env.unwrapped).__name__
                raise TypeError(f"{name}.reset should return (observation, info)")
            return self.masks.read(*first) if self.masks else first[0]

    def added_wrappers(self) -> list[gymnasium.Env]:
        """Those of `env.wrappers`, from the outermost inwards."""
        if self._ledger is None:
            return []
        return list(takewhile(lambda layer: layer is not self._ledger, layers(self.env)))

    def unshaped_return(self) -> float:
        return self._ledger.paid if self._ledger else np.nan

    def state(self) -> Snapshot:
        return instance_state(self.env)

    def close(self) -> None:
        self.env.close()


class _Ledger(gymnasium.Wrapper):
    """Adds up the rewards that pass through it."""

    paid = 0.0

    def step(self, action: Any) -> Step:
        step = self.env.step(action)
        self.paid += as_number(step[1])
        return step


def spaces_of(env: gymnasium.Env) -> list[gymnasium.Space]:
    found = (space for x in layers(env) for space in (x.observation_space, x.action_space))
    return list({id(space): space for space in found}.values())


def as_number(reward: Any) -> float:
    """Some environments return a reward as an array of one element."""
    return float(reward.item() if isinstance(reward, np.ndarray) else reward)


def numbers_in(info: Any) -> dict[str, float]:
    """The real scalars and flags of a step's `info`."""
    if not isinstance(info, dict):
        return {}
    values = {
        str(key): x.item() if isinstance(x, np.ndarray | np.generic) and x.size == 1 else x
        for key, x in info.items()
    }
    return {key: float(x) for key, x in values.items() if isinstance(x, Real)}
