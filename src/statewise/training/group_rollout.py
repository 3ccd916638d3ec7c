"""Gathers one whole episode from each copy. The copies of a group share their start."""

import numpy as np
import torch
from torch import Tensor

from statewise.algorithms import Algorithm
from statewise.algorithms.rewards import Rewards
from statewise.backends.eager import Backend
from statewise.envs.vector import VectorEnv
from statewise.errors import EnvError
from statewise.streams import Streams
from statewise.training.rollout import Actor, Rollout


class GroupActor(Actor):
    """A step after the episode's end is padding: not `alive`, with no reward, and cut short."""

    def __init__(self, algorithm: Algorithm, envs: VectorEnv) -> None:
        super().__init__(algorithm, envs)
        self.alive = torch.ones_like(self.earned, dtype=torch.bool)

    def step(self, action_noise: Tensor, env_noise: Tensor) -> dict[str, Tensor]:
        step, alive = super().step(action_noise, env_noise), self.alive.clone()
        self.alive &= (step["terminated"] + step["truncated"]) == 0
        return step | {
            "alive": alive.float(),
            "reward": torch.where(alive, step["reward"], 0),
            "terminated": torch.where(alive, step["terminated"], 0),
            "truncated": torch.where(alive, step["truncated"], 1),
        }


class GroupRollout(Rollout):
    """Each generation ends by starting the next one's episodes, so a checkpoint holds those."""

    actor: GroupActor
    actor_class = GroupActor

    def __init__(
        self,
        algorithm: Algorithm,
        rewards: Rewards,
        envs: VectorEnv,
        backend: Backend,
        steps: int,
        size: int,
    ) -> None:
        super().__init__(algorithm, rewards, envs, backend, steps)
        self._note, self._size = backend.note, size

    def start(self, rng: np.random.Generator) -> None:
        envs = self.actor.envs
        envs.start_groups(rng, self._size)
        starts = envs.observe().unflatten(0, (-1, self._size))
        if not torch.equal(starts.nan_to_num(), starts[:, :1].nan_to_num().expand_as(starts)):
            raise EnvError(
                "The episodes of a group should start alike, and the same seed gave the "
                "environment different starts. It should draw them from self.np_random"
            )
        for tensor in self.actor.episodes().values():
            tensor.zero_()
        self.actor.alive.fill_(True)

    def gather(self, streams: Streams) -> dict[str, float]:
        sums = super().gather(streams)
        if self.actor.alive.any():
            self._note(
                f"An episode was cut at rollout.steps={self.steps}, and only its rewards up to "
                "there count. Raise that to the longest episode."
            )
        self.start(streams.env)
        return sums

    def _ends(self) -> tuple[Tensor, Tensor | None]:
        self.recorded["truncated"][-1] = 1
        ended, _ = super()._ends()
        return ended * self.recorded["alive"], self.recorded["alive"]
