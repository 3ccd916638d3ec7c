"""The only two operations by which one sample may see another. Both act on the last axis.

They are registered as PyTorch operators, so that a back end can recognise them in a trace.
Neither is differentiable.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad


def ahead(term: Tensor, decay: Tensor) -> Tensor:
    """e[t + 1], where e[t] = term[t] + decay[t] * e[t + 1] and e is zero past the end."""
    return torch.ops.statewise.ahead(term, decay)


def total(term: Tensor) -> Tensor:
    """The sum over samples, keeping the axis."""
    return torch.ops.statewise.total(term)


def _ahead_by_doubling(term: Tensor, decay: Tensor) -> Tensor:
    reach = 1
    while reach < term.shape[-1]:
        term = term + decay * pad(term[..., reach:], (0, reach))
        decay = decay * pad(decay[..., reach:], (0, reach))
        reach *= 2
    return pad(term[..., 1:], (0, 1))


_library = torch.library.Library("statewise", "DEF")
_library.define("ahead(Tensor term, Tensor decay) -> Tensor")
_library.define("total(Tensor term) -> Tensor")
_library.impl("ahead", _ahead_by_doubling, "CompositeExplicitAutograd")
_library.impl("total", lambda term: term.sum(-1, keepdim=True), "CompositeExplicitAutograd")
