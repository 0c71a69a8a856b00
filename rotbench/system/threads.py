"""Threads, for work that spends its time outside Python's lock."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import count, islice
from typing import TypeVar

import cv2

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORKER_NAME = "rotbench-kernel"


def thread_count() -> int:
    """OpenCV's setting, one for each core unless `cv2.setNumThreads` has lowered it."""
    return max(1, cv2.getNumThreads())


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map`, in parallel. A nested call stays in its thread, as the others are already busy.

    numba's own `prange` runs on OpenMP, which spins while it waits and is torch's pool too.
    """
    if thread_count() == 1 or threading.current_thread().name.startswith(_WORKER_NAME):
        return list(map(function, items))
    return list(_pool(thread_count(), os.getpid()).map(function, items))


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """One pool per process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(threads, f"{_WORKER_NAME}-{process}")


def ahead(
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


def prefetched(items: Iterator[Item]) -> Iterator[Item]:
    """The items, made on another thread while the consumer works on earlier ones."""
    for next_item in ahead(lambda _: list(islice(items, 1)), count()):
        if not next_item:
            return
        yield next_item[0]


@contextmanager
def in_background(
    work: Callable[[Item], None], items: Iterable[Item], workers: int
) -> Iterator[Iterator[None]]:
    """Start on all the items at once. The iterator waits for each in turn."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)
