"""Stored experience. It holds facts only: values and advantages are computed from it."""

from typing import NamedTuple

from torch import Tensor

from statewise.backends.base import Array, Backend

FACTS = 5  # The columns after the action.
TRUNCATED = -2


class Facts(NamedTuple):
    """A step's columns, each [members, samples]; the action also has features."""

    action: Tensor  # As sampled, before any clipping.
    log_mu: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor  # By a time limit, or by the end of the stored trajectory.
    clock: Tensor  # Steps since the episode began, which may be in an earlier trajectory.

    @classmethod
    def of(cls, packed: Tensor) -> "Facts":
        return cls(packed[..., :-FACTS], *packed[..., -FACTS:].unbind(-1))


class Trajectories(NamedTuple):
    """Runs of consecutive steps, which may span episodes: [members, trajectories, steps, ...].

    `reached` is the observation after each step, before any reset. Where each trajectory is one
    whole episode, only the last is kept, since the others are the next step's observation.
    """

    observations: Array
    facts: Array
    reached: Array

    def take(self, backend: Backend, indices: Array) -> "Trajectories":
        return Trajectories(*(backend.take(array, indices) for array in self))


def as_samples(array: Array) -> Array:
    """[members, trajectories, steps, features] -> [members, samples, features]"""
    return array.reshape(array.shape[0], -1, array.shape[-1])


class Samples(NamedTuple):
    """Steps that are ready to learn from, in any order: [members, samples, ...]."""

    observations: Array
    facts: Array
    estimates: Array  # The advantage, the critic's target and the TD error.

    def take(self, backend: Backend, indices: Array) -> "Samples":
        return Samples(*(backend.take(array, indices) for array in self))
