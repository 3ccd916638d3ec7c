"""From a policy's actions to the environment's, which are always inside its space."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from statewise.networks.leaves import Leaf
from statewise.networks.spaces import Actions

UNBOUNDED = 1e18  # A bound this far out, such as the largest float32, only stands for infinity.


def to_env(actions: Actions, scaled: bool, squashes: bool) -> nn.Module:
    """The module that turns the policy's rows into the environment's."""
    dtype = getattr(torch, actions.dtype)
    discrete = [leaf for leaf in actions.leaves if leaf.counts]
    continuous = [leaf for leaf in actions.leaves if not leaf.counts]
    if not continuous:
        return Choices(discrete, dtype)
    bounds = Bounds(continuous, dtype, scaled, squashes)
    return ChoicesAndBounds(Choices(discrete, dtype), bounds) if discrete else bounds


def split_rows(actions: Actions, rows: Tensor) -> list[Tensor]:
    """The environment's rows as a batch for each leaf, in its own shape and type."""
    batches = []
    for leaf, place in zip(actions.leaves, actions.places, strict=True):
        part, dtype = rows[:, place], getattr(torch, leaf.dtype)
        if part.is_floating_point() and not dtype.is_floating_point:
            part = part.round()
        batches.append(part.to(dtype).reshape(-1, *leaf.shape))
    return batches


class Choices(nn.Module):
    """Discrete actions. The policy counts from 0, and the space may start elsewhere."""

    first: Tensor

    def __init__(self, leaves: Sequence[Leaf], dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        first = torch.tensor([x for leaf in leaves for x in leaf.low]).long()
        self.register_buffer("first", first, persistent=False)

    def forward(self, action: Tensor) -> Tensor:
        return (action.long() + self.first).to(self.dtype)


class Bounds(nn.Module):
    """Continuous actions. If `scaled`, the policy's units make two finite bounds -1 and 1.

    A component with one bound keeps its unit, and is shifted so that 0 lies inside the space.
    If it `squashes`, tanh brings an action within two bounds, and otherwise clipping does.
    """

    # In the environment's units:
    origin: Tensor
    unit: Tensor
    env_low: Tensor
    env_high: Tensor
    # In the policy's:
    low: Tensor
    high: Tensor
    centre: Tensor
    radius: Tensor
    bounded: Tensor

    def __init__(
        self, leaves: Sequence[Leaf], dtype: torch.dtype, scaled: bool, squashes: bool
    ) -> None:
        super().__init__()
        self.dtype, self.squashes = dtype, squashes
        low = np.clip([x for leaf in leaves for x in leaf.low], -UNBOUNDED, UNBOUNDED)
        high = np.clip([x for leaf in leaves for x in leaf.high], -UNBOUNDED, UNBOUNDED)
        bounded = (low > -UNBOUNDED) & (high < UNBOUNDED)
        origin, unit = np.zeros(len(low)), np.ones(len(low))
        if scaled:
            origin = np.where(bounded, (low + high) / 2, np.minimum(np.maximum(0, low), high))
            unit = np.where(bounded & (low < high), (high - low) / 2, 1)
        self.everywhere_bounded = bool(bounded.all())
        self.is_identity = bool((origin == 0).all() and (unit == 1).all())
        # float32 could round an action of another type to just outside its bounds.
        exact = torch.float32 if self.dtype in (torch.float32, torch.float16) else torch.float64
        self._keep(exact, origin=origin, unit=unit, env_low=low, env_high=high)
        low, high = (low - origin) / unit, (high - origin) / unit
        centre, radius = np.where(bounded, [(low + high) / 2, (high - low) / 2], 0)
        self._keep(torch.float32, low=low, high=high, centre=centre, radius=radius)
        self._keep(torch.bool, bounded=bounded)

    def _keep(self, dtype: torch.dtype, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array, dtype=dtype), persistent=False)

    def squash(self, outputs: Tensor, function: str) -> Tensor:
        """Map each component that has two bounds into them, by `sin` or `tanh`."""
        squashed = self.centre + self.radius * getattr(torch, function)(outputs)
        return squashed if self.everywhere_bounded else torch.where(self.bounded, squashed, outputs)

    def clip(self, action: Tensor) -> Tensor:
        """The nearest action within the bounds, still in the policy's units."""
        return action.clamp(self.low, self.high)

    def uniform(self, noise: Tensor) -> Tensor:
        """From standard normal noise, actions that are uniform wherever there are two bounds."""
        share = torch.erf(noise * 0.5**0.5).clamp(-1 + 1e-6, 1 - 1e-6)
        if self.squashes:
            action = 0.5 * (share.log1p() - (-share).log1p())  # The inverse of tanh.
        else:
            action = self.centre + self.radius * share
        return torch.where(self.bounded, action, noise)

    def forward(self, action: Tensor) -> Tensor:
        if self.squashes:
            action = self.squash(action, "tanh")
        action = action.to(self.origin.dtype)
        if not self.is_identity:
            action = self.origin + self.unit * action
        action = torch.minimum(torch.maximum(action, self.env_low), self.env_high)
        return (action if self.dtype.is_floating_point else action.round()).to(self.dtype)


class ChoicesAndBounds(nn.Module):
    """A Dict or Tuple with actions of both kinds."""

    def __init__(self, choices: Choices, bounds: Bounds) -> None:
        super().__init__()
        self.choices, self.bounds = choices, bounds

    def forward(self, action: Tensor) -> Tensor:
        count = len(self.choices.first)
        return torch.cat([self.choices(action[..., :count]), self.bounds(action[..., count:])], -1)
