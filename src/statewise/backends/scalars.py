"""The few operations on single numbers that generated kernels need beyond NumPy's."""

from typing import Any

import numpy as np
from numba import boolean, float32
from numba.extending import intrinsic

ZERO, ONE = np.float32(0), np.float32(1)
_intrinsic: Any = intrinsic  # Its type hints keep the first argument, which Numba supplies.


@_intrinsic
def pick(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A conditional without a branch: quick to compile, and it vectorises."""
    return float32(boolean, float32, float32), lambda _, code, __, args: code.select(*args)


@_intrinsic
def truth(typing: Any, condition: Any) -> Any:
    """1 or 0."""
    return float32(boolean), lambda context, code, _, args: context.cast(
        code, args[0], boolean, float32
    )


@_intrinsic
def accumulate(typing: Any, total: Any, term: Any) -> Any:
    """An addition that may be reordered, so that a sum can be vectorised."""
    return float32(float32, float32), lambda _, code, __, args: code.fadd(*args, flags=["reassoc"])
