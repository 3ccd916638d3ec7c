"""Copies of a Gymnasium environment, stepped one by one on the CPU.

Each episode has its own seed. That seed and the actions since are enough to restore it, so
nothing is pickled.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, flatten

from statewise.backends.base import Array, Backend
from statewise.envs.copies import Streams
from statewise.errors import describe
from statewise.networks.spaces import Layout

SEEDS = 2**31  # Training episodes have seeds below this, and evaluation episodes from it up.
_IDLE = (0.0, True, False)


@dataclass(slots=True)
class _Copy:
    env: gymnasium.Env
    member: int
    running: bool = False
    seed: int = 0
    actions: list[list[float]] = field(default_factory=list)


class GymCopies:
    def __init__(
        self,
        make: Callable[[], gymnasium.Env],
        layout: Layout,
        backend: Backend,
        members: int,
        copies: int,
    ) -> None:
        self.backend, self.action, self.shape = backend, layout.action, (members, copies)
        self.copies = [_Copy(make(), member) for member in range(members) for _ in range(copies)]
        space = self.copies[0].env.observation_space
        vector = isinstance(space, Box) and len(space.shape) == 1
        self._flatten = _as_it_is if vector else partial(flatten, space)
        self._current = np.zeros((len(self.copies), layout.features), np.float32)
        self.observations = backend.zeros(members, copies, layout.features)
        self.failures: dict[int, str] = {}
        self.streams: Streams = []
        self.steps = 0

    def start(self, streams: Streams) -> None:
        self.streams = streams
        for index in range(len(self.copies)):
            self._reset(index)
        self._publish()

    def start_evaluation(self, seed: int, episodes: range) -> None:
        """A copy plays one episode and then idles, as does any copy beyond the episodes."""
        for index, copy in enumerate(self.copies):
            copy.running = False
            if (place := index % self.shape[1]) < len(episodes):
                rng = np.random.default_rng([seed, episodes[place]])
                self._reset(index, SEEDS + int(rng.integers(SEEDS)))
        self._publish()

    def _reset(self, index: int, seed: int | None = None) -> None:
        copy = self.copies[index]
        if copy.member in self.failures:
            return
        copy.seed = int(self.streams[copy.member].integers(SEEDS)) if seed is None else seed
        copy.actions, copy.running = [], True
        try:
            self._observe(index, copy.env.reset(seed=copy.seed)[0])
        except Exception as error:
            self._fail(copy.member, f"The environment raised {describe(error)} in reset")

    def _observe(self, index: int, seen: Any) -> None:
        features: Any = self._flatten(seen)
        if len(features) != self._current.shape[1]:  # NumPy would spread a single value over all.
            raise ValueError(f"an observation has {len(features)} features, unlike its space")
        self._current[index] = features

    def _fail(self, member: int, reason: str) -> None:
        self.failures.setdefault(member, reason)
        for copy in self.copies:
            copy.running &= copy.member != member

    def _publish(self) -> None:
        self.observations[...] = self.backend.array(self._current.reshape(*self.shape, -1))

    def _for_env(self, rows: np.ndarray) -> Any:
        actions = rows.astype(self.action.dtype).reshape(len(rows), *self.action.shape)
        return actions.tolist() if self.action.counts and not self.action.shape else actions

    def draw(self, steps: int) -> np.ndarray:
        return np.zeros((steps, *self.shape, 0), np.float32)

    def step(self, actions: Array, noise: Array) -> tuple[Array, Array]:
        rows = self.backend.numpy(actions).reshape(len(self.copies), -1)
        if not np.isfinite(rows).all():
            for index in np.flatnonzero(~np.isfinite(rows).all(1)).tolist():
                self._fail(self.copies[index].member, "Training diverged: an action is not finite")
            rows = np.nan_to_num(rows)
        self.steps += 1
        outcomes, ended = [], []
        batch = zip(self.copies, self._for_env(rows), rows.tolist(), strict=True)
        for index, (copy, action, record) in enumerate(batch):
            outcome = _IDLE
            if copy.running:
                try:
                    seen, reward, terminated, truncated, _ = copy.env.step(action)
                    self._observe(index, seen)
                    outcome = _scalar(reward), bool(terminated), bool(truncated)
                except Exception as error:
                    step = f"at step {self.steps:,} of one of its copies"
                    self._fail(copy.member, f"The environment raised {describe(error)} {step}")
                copy.actions.append(record)
                if outcome[1] or outcome[2]:
                    ended.append(index)
            outcomes.append(outcome)
        reached = self._current.reshape(*self.shape, -1).copy()
        for index in ended:
            self.copies[index].running = False
            if self.streams:
                self._reset(index)
        self._publish()
        table = np.array(outcomes, np.float32).reshape(*self.shape, 3)
        return self.backend.array(reached), self.backend.array(table)

    def arrays(self) -> dict[str, Array]:
        return {"observations": self.observations}

    def _indices(self, member: int) -> range:
        return range(member * self.shape[1], (member + 1) * self.shape[1])

    def save(self, member: int) -> dict[str, Any]:
        copies = [self.copies[index] for index in self._indices(member)]
        return {
            "steps": self.steps,
            "seeds": [copy.seed for copy in copies],
            "actions": [torch.tensor(copy.actions, dtype=torch.float32) for copy in copies],
        }

    def restore(self, member: int, saved: dict[str, Any]) -> list[int]:
        self.steps = saved["steps"]
        expected = self.backend.numpy(self.observations)[member].copy()
        restarted = []
        for place, index in enumerate(self._indices(member)):
            self._reset(index, saved["seeds"][place])
            same = self._replay(index, saved["actions"][place].numpy())
            if not (same and np.array_equal(self._current[index], expected[place])):
                self._reset(index)
                restarted.append(place)
        own = self._current.reshape(*self.shape, -1)[member]
        self.observations[member] = self.backend.array(own)
        return restarted

    def _replay(self, index: int, rows: np.ndarray) -> bool:
        """Step through an episode's actions again. False if it does not last as it did."""
        copy = self.copies[index]
        copy.actions = rows.tolist()
        try:
            for action in self._for_env(rows):
                seen, _, terminated, truncated, _ = copy.env.step(action)
                self._observe(index, seen)
                if terminated or truncated:
                    return False
        except Exception:
            return False  # An environment that is really broken fails again in training.
        return True

    def close(self) -> None:
        for copy in self.copies:
            copy.env.close()


def _as_it_is(seen: Any) -> Any:
    return seen


def _scalar(reward: Any) -> float:
    """Some environments return a reward as an array of one element."""
    return reward.item() if isinstance(reward, np.ndarray) else float(reward)
