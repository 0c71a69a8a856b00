"""Threads, for work that spends its time outside Python's lock."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import cv2

_WORKER_NAME = "rotbench-kernel"
# Each keeps a few photos in memory, and more would only queue for Python's lock.
_MOST_PREPARING_THREADS = 32


def thread_count() -> int:
    """OpenCV's setting, one for each core unless `cv2.setNumThreads` has lowered it."""
    return max(1, cv2.getNumThreads())


def preparing_threads(device: object) -> int:
    """How many prepare images for a network there: one beside a CPU's own, or else our share."""
    if str(device or "cpu").startswith("cpu"):
        return 1
    share = thread_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(max(1, share), _MOST_PREPARING_THREADS)


def in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """`map`, in parallel. A nested call stays in its thread, as the others are already busy.

    numba's own `prange` runs on OpenMP, which spins while it waits and is torch's pool too.
    """
    items = list(items)
    is_nested = threading.current_thread().name.startswith(_WORKER_NAME)
    if min(thread_count(), len(items)) <= 1 or is_nested:
        return list(map(function, items))
    return list(_pool(thread_count(), os.getpid()).map(function, items))


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """One pool per process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(threads, f"{_WORKER_NAME}-{process}")


def ahead[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], workers: int = 1
) -> Iterator[Result]:
    """`map` on threads that stay only a little ahead of the consumer, so that memory is flat."""
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 3 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # The garbage collector may run this in any thread, where waiting could deadlock.
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def in_background[Item](
    work: Callable[[Item], None], items: Iterable[Item], workers: int
) -> Iterator[Iterator[None]]:
    """Start on all the items at once. The iterator waits for each in turn."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)
