"""How numba compiles the inner loops: cached on disk, and free of Python's lock."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any], parallel: bool = False) -> Any:
    options = {"nogil": True, "error_model": "numpy", "parallel": parallel}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:
        # Neither the install nor the home folder can be written, so each process compiles.
        return numba.njit(function, **options)


def parallel_kernel(function: Callable[..., Any]) -> Any:
    return kernel(function, parallel=True)


inlined = numba.njit(inline="always", error_model="numpy")
"""For the scalar helpers of a kernel's loop, which vectorises only if it calls nothing."""
