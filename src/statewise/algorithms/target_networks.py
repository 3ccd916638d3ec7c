"""Copies of a network that lag behind it, so that the targets which they give move slowly."""

from copy import deepcopy
from typing import TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


def target_of(learned: Module) -> Module:
    return deepcopy(learned).requires_grad_(False)


@torch.no_grad()
def follow(target: nn.Module, learned: nn.Module, share: Tensor) -> None:
    """Move a target network this share of the way to the one that learns."""
    for old, new in zip(target.parameters(), learned.parameters(), strict=True):
        old.lerp_(new, share)
    for kept, statistic in zip(target.buffers(), learned.buffers(), strict=True):
        kept.copy_(torch.where(share > 0, statistic, kept))
