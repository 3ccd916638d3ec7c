"""The protocol for environments that are written as functions of tensors."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from gymnasium import Space
from torch import Tensor, nn

from statewise.errors import UserError

# Raw observations [n, ...] -> probabilities [n, actions] if discrete, or else mean actions.
PolicyFunction = Callable[[Tensor], Tensor]


class TensorEnv(nn.Module):
    """Two pure methods, written for any leading axes, with features on the last one.

    Everything is float32: a Discrete observation or action is one feature that holds its value.
    All randomness comes in as `noise`, uniform on [0, 1), which is what keeps runs independent
    and resumable. Keep constant tensors in buffers, so that they follow `device`.

    An optional method `action_masks(state)` gives [..., choices], true for the allowed actions.
    """

    observation_space: Space
    action_space: Space
    max_steps: int  # The time limit. The trainer counts the steps.
    reset_noise: int = 0  # Features of the noise that each method is given.
    step_noise: int = 0
    terminates: bool = True  # False promises that only the time limit ends an episode.
    gymnasium_id: str | None = None  # A twin with the same spaces, which can draw videos.

    def __new__(cls, *_: Any, **__: Any) -> Self:
        """So that a subclass's `__init__` need not call that of `nn.Module`."""
        env = super().__new__(cls)
        nn.Module.__init__(env)
        return env

    def reset(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The first state [..., features] and its observation [..., features]."""
        raise NotImplementedError

    def step(
        self, state: Tensor, action: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The next state, its observation, the reward [...] and whether it is terminal [...]."""
        raise NotImplementedError

    def evaluation_noise(self) -> Tensor | None:
        """Optional: noise [episodes, reset_noise] for a fixed set of evaluation starts."""
        return None

    def render(self, states: Tensor) -> np.ndarray | None:
        """Optional: an RGB image of the last of an episode's states [steps, features] so far."""
        return None

    def portrait(self, act: Callable[[np.ndarray], np.ndarray], paths: Iterator[np.ndarray]) -> Any:
        """Optional: a matplotlib figure of a whole policy, given its episodes' observations."""
        return None

    def check(self, criterion: str, gamma: float) -> None:
        """Optional: raise UserError if this criterion has no meaning here."""
        if criterion == "average" and self.terminates:
            raise UserError("criterion=average is for endless tasks, and this one can terminate.")

    def exact_metrics(
        self, policy: PolicyFunction, criterion: str, gamma: float, temperature: float
    ) -> dict[str, float]:
        """Optional: figures that can be solved for, logged with each evaluation."""
        return {}
