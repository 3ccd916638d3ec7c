"""Operators that run along the last axis, such as sums over the samples."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad


def total(term: Tensor) -> Tensor:
    """The sum over samples, keeping the axis."""
    return term.sum(-1, keepdim=True)


def reverse_scan(term: Tensor, decay: Tensor) -> Tensor:
    """y[t] = term[t] + decay[t] * y[t + 1], with y zero past the end. It has no gradient.

    It is registered as a PyTorch operator, so that the compiler sees it as one loop.
    """
    term, decay = torch.broadcast_tensors(term.detach(), decay.detach())
    return torch.ops.statewise.reverse_scan(term, decay)


def following(values: Tensor) -> Tensor:
    """values[t + 1], with zero past the end."""
    return pad(values[..., 1:], (0, 1))


def floats_from_bytes(values: Tensor) -> Tensor:
    """Each four bytes as one float32. It is an operator because a kernel views no other type."""
    return torch.ops.statewise.floats_from_bytes(values)


class Episodes:
    """Sums and means over the steps of each sample's episode, as far as its trajectory holds it."""

    def __init__(self, ends: Tensor, counted: Tensor | None = None) -> None:
        """`ends` is 1 at the last step of each episode and of each trajectory, and otherwise 0.

        Samples at which `counted` is 0 are padding.
        """
        self._goes_on, self._counted = 1 - ends, counted

    def sum(self, values: Tensor) -> Tensor:
        """For each sample, the sum of `values` [samples] over its episode."""
        values = values.to(torch.result_type(values, 1.0))
        if self._counted is not None:
            values = torch.where(self._counted > 0.5, values, 0)
        return _EpisodeSum.apply(values, self._goes_on)

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(values) / self.sum(torch.ones_like(self._goes_on)).clamp(min=1)


class _EpisodeSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, goes_on: Tensor) -> Tensor:
        context.goes_on = goes_on
        so_far = reverse_scan(values.flip(-1), following(goes_on.flip(-1))).flip(-1)
        return reverse_scan((1 - goes_on) * so_far, goes_on)  # Each end's sum, copied back.

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _EpisodeSum.apply(gradient, context.goes_on), None  # The map is symmetric.


def _scan_by_doubling(term: Tensor, decay: Tensor) -> Tensor:
    result, reach = term.to(torch.result_type(term, decay), copy=True), 1
    while reach < term.shape[-1]:
        result = result + decay * pad(result[..., reach:], (0, reach))
        decay = decay * pad(decay[..., reach:], (0, reach))
        reach *= 2
    return result


def _view_as_floats(values: Tensor) -> Tensor:
    return values.reshape(-1).clone().view(torch.float32).reshape(*values.shape[:-1], -1)


_library = torch.library.Library("statewise", "DEF")
_library.define("reverse_scan(Tensor term, Tensor decay) -> Tensor")
_library.impl("reverse_scan", _scan_by_doubling, "CompositeExplicitAutograd")
_library.define("floats_from_bytes(Tensor values) -> Tensor")
_library.impl("floats_from_bytes", _view_as_floats, "CompositeExplicitAutograd")
