"""Keeps a process that makes and frees many large arrays from growing."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # See mallopt(3).


def keep_large_arrays_off_the_heap() -> None:
    """glibc comes to put arrays of up to 32 MB in its heap, where they leave holes.

    Smaller ones stay there, and their room is kept: getting it back would cost page faults.
    """
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(M_MMAP_THRESHOLD, 8 * 2**20)
        library.mallopt(M_TRIM_THRESHOLD, 128 * 2**20)
