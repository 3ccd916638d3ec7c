"""One run's copies of its environment, stepped together, as tensors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from statewise.compiler.host import HostCall
from statewise.compiler.inventory import Closed
from statewise.envs.simulators import Simulators
from statewise.envs.tensor import TensorEnv
from statewise.networks.features import encode
from statewise.networks.spaces import Layout


class Transition(NamedTuple):
    """What a step led to, each field [copies, ...]."""

    next_observation: Tensor  # Before any reset.
    reward: Tensor
    terminated: Tensor
    truncated: Tensor


def nan_if_not_finite(observation: Tensor, reward: Tensor) -> Tensor:
    """0 for each step, unless one of its numbers is a NaN or an infinity."""
    if observation.dtype == torch.uint8:  # Its floats were checked as they were written.
        return 0 * reward
    return (0 * observation).sum(-1) + 0 * reward


class Endings(NamedTuple):
    """What the environment told of the episodes that ended."""

    infos: list[dict[str, float]]
    unshaped_returns: list[float] | None  # None if no wrapper can have changed the rewards.


class VectorEnv:
    """A copy whose episode ends starts the next one at once, unless it `has_dummy_steps`."""

    copies: int
    noise_features: int = 0  # Of the uniform numbers that each copy needs for a step.
    episode_steps: int | None = None  # If every episode has the same length.
    max_steps: int | None = None  # If evaluation need not look beyond this.

    @property
    def has_dummy_steps(self) -> bool:
        """Whether a copy spends the step after an episode's end on its reset."""
        return False

    def take_dummies(self) -> np.ndarray:
        """Which of the [steps, copies] since the last call were those."""
        raise NotImplementedError

    def observe(self) -> Tensor:
        """A row for each copy, as `Layout` describes it."""
        raise NotImplementedError

    def step(self, action: Tensor, noise: Tensor) -> Transition:
        raise NotImplementedError

    def start(self, rng: np.random.Generator) -> None:
        """Begin training episodes."""
        raise NotImplementedError

    def start_groups(self, rng: np.random.Generator, size: int) -> None:
        """Begin one episode in each copy, with the same start in each `size` copies in a row."""
        raise NotImplementedError

    def start_evaluation(self, seed: int, episodes: range, rng: np.random.Generator) -> None:
        """Begin these episodes of the fixed set that `seed` names."""
        raise NotImplementedError

    def take_endings(self, unfinished: bool = False) -> Endings:
        """Since the last call. With `unfinished`, episodes that are still going count as ended."""
        return Endings([], None)

    def save(self) -> dict[str, Any]:
        raise NotImplementedError

    def restore(self, saved: Mapping[str, Any]) -> list[int]:
        """Returns the copies that had to restart their episodes."""
        raise NotImplementedError

    @property
    def notes(self) -> list[str]:
        return []

    def close(self) -> None:
        """Release any simulators."""


class TensorVectorEnv(VectorEnv):
    def __init__(self, env: TensorEnv, layout: Layout, copies: int, device: str) -> None:
        self.env, self.leaves, self.masked, self.copies = env, layout.row, layout.masked, copies
        self.noise_features = env.step_noise + env.reset_noise
        self.episode_steps = None if env.terminates else env.max_steps
        state, _ = env.reset(torch.full((copies, env.reset_noise), 0.5, device=device))
        self.state = torch.zeros(state.shape, device=device)
        self.observation = torch.zeros(copies, layout.row_features, device=device)
        self.timestep = torch.zeros(copies, dtype=torch.int32, device=device)

    def observe(self) -> Tensor:
        return self.observation.clone()

    def _row(self, state: Tensor, seen: Tensor) -> Tensor:
        if self.masked:
            return encode(self.leaves, [seen, self.env.action_masks(state)])  # type: ignore[operator]
        return encode(self.leaves, [seen])

    def step(self, action: Tensor, noise: Tensor) -> Transition:
        env, split = self.env, self.env.step_noise
        moved, seen, reward, terminated = env.step(
            self.state.clone(), action.float(), noise[..., :split].clone()
        )
        fresh, first = env.reset(noise[..., split:].clone())
        reached, truncated = self._row(moved, seen), self.timestep + 1 >= env.max_steps
        ended = terminated.bool() | truncated
        self.observation.copy_(torch.where(ended[:, None], self._row(fresh, first), reached))
        self.state.copy_(torch.where(ended[:, None], fresh, moved))
        self.timestep.copy_(torch.where(ended, 0, self.timestep + 1))
        return Transition(reached, reward.float(), terminated.bool().float(), truncated.float())

    def start(self, rng: np.random.Generator) -> None:
        self._reset(torch.from_numpy(rng.random((self.copies, self.env.reset_noise), np.float32)))

    def start_groups(self, rng: np.random.Generator, size: int) -> None:
        noise = rng.random((self.copies // size, self.env.reset_noise), np.float32)
        self._reset(torch.from_numpy(noise.repeat(size, 0)))

    def start_evaluation(self, seed: int, episodes: range, rng: np.random.Generator) -> None:
        self.start(rng)
        if (fixed := self.env.evaluation_noise()) is not None:
            self._reset(fixed.float().clone())

    def _reset(self, noise: Tensor) -> None:
        state, seen = self.env.reset(noise.to(self.state.device))
        self.state.copy_(state)
        self.observation.copy_(self._row(state, seen))
        self.timestep.zero_()

    def save(self) -> dict[str, Any]:
        return {"state": self.state, "observation": self.observation, "timestep": self.timestep}

    def restore(self, saved: Mapping[str, Any]) -> list[int]:
        for name, tensor in self.save().items():
            tensor.copy_(saved[name])
        return []


class _Hidden(Closed):
    def __init__(self, envs: Simulators) -> None:
        self.envs = envs


class SimulatedVectorEnv(VectorEnv):
    """Gymnasium environments. Their arrays are shared with tensors on the CPU."""

    def __init__(self, envs: Simulators, device: str, shaped: bool = False) -> None:
        self.shaped, self.max_steps = shaped, envs.max_steps
        self._simulators, self.copies, self.device = _Hidden(envs), envs.copies, device
        self.action = torch.from_numpy(envs.action)
        self.observation = torch.from_numpy(envs.observation)
        self.reached = [torch.from_numpy(getattr(envs, name)) for name in Transition._fields]
        self.step_on_host = HostCall(envs.step, changes=[self.observation, *self.reached])

    @property
    def envs(self) -> Simulators:
        return self._simulators.envs

    @property
    def has_dummy_steps(self) -> bool:
        return self.envs.has_dummy_steps

    def take_dummies(self) -> np.ndarray:
        return self.envs.take_dummies()

    def observe(self) -> Tensor:
        return self.observation.to(self.device, copy=True)

    def step(self, action: Tensor, noise: Tensor) -> Transition:
        self.action.copy_(action)
        self.step_on_host()
        return Transition(*(field.to(self.device, copy=True) for field in self.reached))

    def start(self, rng: np.random.Generator) -> None:
        self.envs.start(rng)

    def start_groups(self, rng: np.random.Generator, size: int) -> None:
        self.envs.start_groups(rng, size)

    def start_evaluation(self, seed: int, episodes: range, rng: np.random.Generator) -> None:
        self.envs.start_evaluation(seed, episodes)

    def take_endings(self, unfinished: bool = False) -> Endings:
        returns = self.envs.take_unshaped_returns()
        if unfinished and returns is not None:
            returns += self.envs.unfinished_unshaped_returns()
        return Endings(self.envs.take_infos(), None if self.shaped else returns)

    def save(self) -> dict[str, Any]:
        saved = self.envs.save()
        actions = [torch.from_numpy(rows) for rows in saved["actions"]]
        return saved | {"actions": actions, "observation": self.observation.clone()}

    def restore(self, saved: Mapping[str, Any]) -> list[int]:
        actions = [rows.numpy() for rows in saved["actions"]]
        return self.envs.restore({**saved, "actions": actions}, saved["observation"].numpy())

    @property
    def notes(self) -> list[str]:
        return self.envs.notes

    def close(self) -> None:
        self.envs.close()
