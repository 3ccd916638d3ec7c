"""Many copies of an environment, [members, copies], stepped together."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from statewise.backends.base import Array, Backend
from statewise.envs.tensor import TensorEnv
from statewise.networks.spaces import Layout, encode

Streams = Sequence[np.random.Generator]


class Copies(Protocol):
    """A copy whose episode ends starts the next one at once: there is no dummy step."""

    observations: Array  # [members, copies, features], changed in place.
    failures: dict[int, str]  # The members whose copies have stopped, and why.

    def start(self, streams: Streams) -> None:
        """Begin training episodes, drawn from each member's own stream."""

    def start_evaluation(self, seed: int, episodes: range) -> None:
        """Begin these episodes of the fixed set that `seed` names, the same for each member."""

    def draw(self, steps: int) -> np.ndarray:
        """The noise [steps, members, copies, features] for the next steps."""

    def step(self, actions: Array, noise: Array) -> tuple[Array, Array]:
        """The observations reached, before any reset, and (reward, terminated, truncated)."""

    def arrays(self) -> dict[str, Array]:
        """The state that lies in arrays with the member first."""

    def save(self, member: int) -> dict[str, Any]:
        """The rest of a member's state."""

    def restore(self, member: int, saved: dict[str, Any]) -> list[int]:
        """After `arrays` are restored. Returns the copies that had to restart their episodes."""

    def close(self) -> None: ...


class TensorCopies:
    def __init__(
        self, env: TensorEnv, layout: Layout, backend: Backend, members: int, copies: int
    ) -> None:
        self.env = env
        self.on_device = env if backend.device == "cpu" else deepcopy(env).to(backend.device)
        self.layout, self.backend = layout, backend
        self.members, self.copies = members, copies
        self.failures: dict[int, str] = {}
        self._compiled_advance = (backend.eager if env.lookups_only else backend.compile)(
            self._advance
        )

    def start(self, streams: Streams) -> None:
        self.streams = streams
        shape = self.copies, self.env.reset_noise
        self._reset(np.stack([stream.random(shape, np.float32) for stream in streams]))

    def start_evaluation(self, seed: int, episodes: range) -> None:
        self.streams = [np.random.default_rng([seed, episodes.start])]
        noise = self.streams[0].random((self.copies, self.env.reset_noise), np.float32)
        if (fixed := self.env.evaluation_noise()) is not None:
            noise = fixed.float().numpy()
        self._reset(noise[None])

    def _reset(self, noise: np.ndarray) -> None:
        # Member by member, since PyTorch's rounding can depend on an element's position.
        firsts = [self.env.reset(torch.from_numpy(x)) for x in noise]
        state = torch.stack([state for state, _ in firsts])
        seen = torch.stack([encode(self.layout.observation, [seen]) for _, seen in firsts])
        self.state, self.observations = (
            self.backend.array(x.float().expand(self.members, -1, -1).numpy().copy())
            for x in (state, seen)
        )
        self.clock = self.backend.zeros(self.members, self.copies)

    def draw(self, steps: int) -> np.ndarray:
        shape = steps, self.copies, self.env.step_noise + self.env.reset_noise
        noise = np.empty((steps, self.members, *shape[1:]), np.float32)
        noise[...] = np.stack([stream.random(shape, np.float32) for stream in self.streams], 1)
        return noise

    def step(self, actions: Array, noise: Array) -> tuple[Array, Array]:
        return self._compiled_advance(self.state, self.observations, self.clock, actions, noise)

    def _advance(
        self, state: Tensor, observations: Tensor, clock: Tensor, actions: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        env, leaves = self.on_device, self.layout.observation
        moved, seen, reward, terminated = env.step(state, actions, noise[..., : env.step_noise])
        fresh, first = env.reset(noise[..., env.step_noise :])
        reached, truncated = encode(leaves, [seen]), clock + 1 >= env.max_steps
        outcome = torch.stack([reward.float(), terminated.float(), truncated.float()], -1)
        ended = terminated.bool() | truncated
        observations.copy_(torch.where(ended[..., None], encode(leaves, [first]), reached))
        state.copy_(torch.where(ended[..., None], fresh, moved))
        clock.copy_(torch.where(ended, 0, clock + 1))
        return reached, outcome

    def arrays(self) -> dict[str, Array]:
        return {"state": self.state, "observations": self.observations, "clock": self.clock}

    def save(self, member: int) -> dict[str, Any]:
        return {}

    def restore(self, member: int, saved: dict[str, Any]) -> list[int]:
        return []

    def close(self) -> None:
        """There is nothing to release."""
