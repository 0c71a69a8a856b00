"""Threads for kernels that release the GIL.

numba's own `prange` runs on OpenMP, which spins while it waits and does not survive a fork.
"""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import cv2
import numba

Item = TypeVar("Item")
Result = TypeVar("Result")

kernel = numba.njit(cache=True, nogil=True, error_model="numpy")
inlined = numba.njit(inline="always", error_model="numpy")
"""For the scalar helpers of a kernel's loop, which vectorises only if it calls nothing."""

_WORKER_NAME = "rotbench-acf"


def thread_count() -> int:
    """OpenCV's setting, so that `cv2.setNumThreads` limits the whole detector."""
    return max(1, cv2.getNumThreads())


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map`, in parallel. A nested call stays in its thread, as the others are already busy."""
    if thread_count() == 1 or threading.current_thread().name.startswith(_WORKER_NAME):
        return list(map(function, items))
    return list(_pool(thread_count(), os.getpid()).map(function, items))


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """One pool per process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(threads, f"{_WORKER_NAME}-{process}")
