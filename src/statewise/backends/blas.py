"""The one product that Numba's `np.dot` cannot do at full speed, through SciPy's BLAS."""

from functools import cache
from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import njit, types
from numba.extending import get_cython_function_address
from threadpoolctl import threadpool_info

# Linked by name, unlike a pointer, it leaves the kernels that call it cacheable.
add_symbol("statewise_sgemm", get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))
_sgemm: Any = types.ExternalFunction("statewise_sgemm", types.void(*[types.voidptr] * 13))
_NO, _YES = ord("N"), ord("T")


@cache
def small_product() -> int:
    """The most multiplications that BLAS does without first copying the operands.

    That saves a third of the time. OpenBLAS has such kernels for AVX-512; elsewhere this is 0.
    """
    processors = {library.get("architecture") for library in threadpool_info()}
    return 10**6 if processors & {"SkylakeX", "Cooperlake", "SapphireRapids"} else 0


@njit(cache=True)
def outer_sum(left: np.ndarray, right: np.ndarray, out: np.ndarray, small: int) -> None:
    """out = left.T @ right, for C-ordered float32, in bands of rows that are small products.

    BLAS is column-major, so it sees each array transposed. It takes every argument by address.
    """
    (samples, rows), columns = left.shape, right.shape[1]
    most = small // (samples * columns)
    band = rows if most < 16 else -(-rows // -(-rows // most))
    ints = np.array([_NO, _YES, columns, band, samples, rows], np.int32)
    scales = np.array([1, 0], np.float32)
    flat = left.reshape(-1)
    for first in range(0, rows, band):
        ints[3] = min(band, rows - first)
        plain, turned, wide = ints.ctypes.data, ints[1:].ctypes.data, ints[2:].ctypes.data
        tall, deep, stride = ints[3:].ctypes.data, ints[4:].ctypes.data, ints[5:].ctypes.data
        one, zero = scales.ctypes.data, scales[1:].ctypes.data
        a, b, c = right.ctypes.data, flat[first:].ctypes.data, out[first:].ctypes.data
        _sgemm(plain, turned, wide, tall, deep, one, a, wide, b, stride, zero, c, wide)
    # Numba frees an array after its last use by name, and an address is no such use.
    ints[0], scales[0] = _NO, 1
