"""Sharing work among threads, and among the processes that `torchrun` starts."""

import atexit
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import chain, count, islice, takewhile
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if world_size() > 1 else 0


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def is_leader() -> bool:
    return rank() == 0


def my_share(items: Sequence[Item]) -> Sequence[Item]:
    return items[rank() :: world_size()]


def barrier() -> None:
    """Wait for the other processes, joining them first if need be."""
    if world_size() > 1:
        import torch
        from torch import distributed

        if not distributed.is_initialized():
            backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
            distributed.init_process_group(backend, timeout=timedelta(days=1))
            atexit.register(distributed.destroy_process_group)
        # A reduction on the CPU, since the data commands have chosen no GPU.
        distributed.all_reduce(torch.zeros(1))


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def ahead(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int = 1
) -> Generator[Result, None, None]:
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
        pool.shutdown(cancel_futures=True)


@contextmanager
def in_background(
    work: Callable[[Item], None], items: Iterable[Item], workers: int
) -> Iterator[Iterator[None]]:
    """Start on all the items at once. The iterator waits for each in turn."""
    pool, interval = ThreadPoolExecutor(workers), sys.getswitchinterval()
    # A worker needs Python only for moments, and must not wait the usual 5 ms for each.
    sys.setswitchinterval(1e-3)
    try:
        yield pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)
        sys.setswitchinterval(interval)


def prefetched(items: Iterator[Item]) -> Iterator[Item]:
    """The items, made on another thread while the consumer works on earlier ones."""
    made = ahead(lambda _: list(islice(items, 1)), count())
    with closing(made):
        yield from chain.from_iterable(takewhile(bool, made))


def progress(items: Iterable[Item], total: int, label: str, unit: str = "image") -> Iterator[Item]:
    """The items, with a bar on standard error once the work proves to be slow."""
    yield from tqdm(
        items, label, total, unit=unit, delay=0.5, mininterval=0.5, disable=not is_leader()
    )
