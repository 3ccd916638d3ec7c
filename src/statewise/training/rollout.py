"""Gathers trajectories with the current policy."""

import numpy as np
import torch
from torch import Tensor

from statewise.backends.base import Array, Backend
from statewise.envs.copies import Copies
from statewise.training.batch import FACTS, TRUNCATED, Trajectories, as_samples
from statewise.training.learner import Learner

# What `gather` adds up for each member. `checksum` is not finite if the environment gave a NaN.
TALLIES = ("episodes", "returns", "lengths", "terminations", "checksum")


class Rollout:
    def __init__(
        self, envs: Copies, learner: Learner, backend: Backend, steps: int, whole_episodes: bool
    ) -> None:
        self.envs, self.learner, self.backend = envs, learner, backend
        members, copies, features = envs.observations.shape
        self.episode = backend.zeros(members, copies, 3)  # Steps, return and discounted return.
        self._observations, self._reached, self._facts, self._tallies = (
            backend.zeros(steps, members, copies, columns)
            for columns in (features, features, learner.head.size + FACTS, len(TALLIES) + 1)
        )
        self._kept = 1 if whole_episodes else steps
        self._compiled_act = backend.compile(self._act, shared=1)
        self._compiled_record = backend.compile(self._record, shared=1)

    def gather(self, action_noise: Array, env_noise: Array) -> tuple[Trajectories, Array]:
        """One trajectory from each copy, and the TALLIES [members, tallies]."""
        envs, learner = self.envs, self.learner
        spread, numbers = learner.spread(), learner.numbers.array
        for t in range(len(self._facts)):
            self._observations[t] = envs.observations
            outputs = learner.policy.predict(learner.observations(envs.observations))
            chosen, for_env = self._compiled_act(spread, outputs, action_noise[t])
            self._reached[t], outcome = envs.step(for_env, env_noise[t])
            self._facts[t], self._tallies[t] = self._compiled_record(
                numbers, self.episode, chosen, outcome
            )
        self._facts[-1, ..., TRUNCATED] = 1
        tallies = as_samples(self._by_member(self._tallies))
        learner.rewards.update(tallies[..., -1:])
        tallies[:, 0, -2] += self._reached.sum(0).sum(1).sum(1)
        return self.trajectories(), tallies[..., :-1].sum(1)

    def trajectories(self) -> Trajectories:
        arrays = self._observations, self._facts, self._reached[-self._kept :]
        return Trajectories(*map(self._by_member, arrays))

    def _by_member(self, array: Array) -> Array:
        moved = self.backend.zeros(*array.shape[1:3], len(array), array.shape[3])
        moved[...] = self.backend.xp.moveaxis(array, 0, 2)
        return moved

    def _act(self, spread: Tensor, outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        head = self.learner.head
        action = head.sample(outputs, spread, noise)
        log_mu = head.log_prob(outputs, spread, action)
        return torch.cat([action, log_mu[..., None]], -1), head.for_env(action)

    def _record(
        self, numbers: Tensor, episode: Tensor, chosen: Tensor, outcome: Tensor
    ) -> tuple[Tensor, Tensor]:
        reward, terminated, truncated = outcome.unbind(-1)
        clock, earned, discounted = episode.unbind(-1)
        facts = torch.cat([chosen, outcome, clock[..., None]], -1)
        # Rewards are scaled by the spread of this sum. The bound keeps it finite if gamma is 1.
        gamma = self.learner.numbers.named(numbers)["gamma"].clamp(max=0.999)
        clock, earned, discounted = clock + 1, earned + reward, gamma * discounted + reward
        ended = torch.maximum(terminated, truncated)
        tallies = [ended, ended * earned, ended * clock, terminated, reward, discounted]
        episode.copy_((1 - ended[..., None]) * torch.stack([clock, earned, discounted], -1))
        return facts, torch.stack(tallies, -1)

    def first_bad_step(self, member: int) -> int | None:
        """Where in the last rollout a copy answered a finite action with a NaN or an infinity."""
        seen, reached, facts = (
            np.isfinite(self.backend.numpy(array[:, member]))
            for array in (self._observations, self._reached, self._facts)
        )
        acted = facts[..., :-FACTS].all(-1)
        bad = ~seen.all(-1) | (acted & ~(reached.all(-1) & facts[..., 1 - FACTS]))
        first = int(np.argmax((bad | ~acted).any(1)))
        return first + 1 if bad[first].any() else None
