"""Experience, as named tensors."""

from collections.abc import Callable
from operator import itemgetter
from types import SimpleNamespace

import torch
from torch import Tensor

OBSERVATIONS = ("observation", "next_observation")


class Batch(SimpleNamespace):
    """Each field is [trajectory, time, ...]. A trajectory may span episodes.

    Beside the fields below it has whatever `Algorithm.act` and `Algorithm.targets` returned.
    """

    observation: Tensor  # Flat features, normalised, and then any action mask.
    action: Tensor  # As the policy chose it, before any clipping.
    reward: Tensor  # Normalised, and under criterion=average less the gain.
    terminated: Tensor  # 1 or 0.
    truncated: Tensor  # 1 at a time limit, and at the end of the trajectory.
    timestep: Tensor  # Steps since the episode began, which may be in an earlier trajectory.
    # Before any reset. If each trajectory is one whole episode, only the last one is kept.
    # With images, a minibatch has it only where `targets` is called for each minibatch.
    next_observation: Tensor
    alive: Tensor  # Only for groups: 1 in the trajectory's one episode, and 0 in the padding.
    # Only for transitions, which are trajectories of one step that may stand for several:
    discount: Tensor  # Of the next observation's value. It is 0 after a termination.
    noise: Tensor  # As many standard normal numbers as `Algorithm.update_noise` asks for.

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(**{name: function(field) for name, field in vars(self).items()})

    def replace(self, **fields: Tensor) -> "Batch":
        return Batch(**(vars(self) | fields))

    def split(self, count: int) -> list["Batch"]:
        """Into this many equal parts."""
        size = len(self.reward) // count
        return [self.map(itemgetter(slice(i * size, (i + 1) * size))) for i in range(count)]

    def after_each_step(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """`function` of the observation that each step reached."""
        if self.next_observation.shape == self.observation.shape:
            return function(self.next_observation)
        return torch.cat([function(self.observation)[:, 1:], function(self.next_observation)], 1)
