"""How numba compiles the inner loops: cached on disk, and free of Python's lock."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any], **options: bool) -> Any:
    options |= {"nogil": True}
    try:
        return numba.njit(function, cache=True, error_model="numpy", **options)
    except RuntimeError:
        # Neither the install nor the home folder can be written, so each process compiles.
        return numba.njit(function, error_model="numpy", **options)


def parallel_kernel(function: Callable[..., Any]) -> Any:
    return kernel(function, parallel=True)


def lean_kernel(function: Callable[..., Any]) -> Any:
    """For one that makes no array. It counts no references, which in a parser is half the work."""
    return kernel(function, _nrt=False, forceinline=True)


inlined = numba.njit(inline="always", error_model="numpy")
"""For the scalar helpers of a kernel's loop, which vectorises only if it calls nothing."""
