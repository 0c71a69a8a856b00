"""Sharing work among the processes that `torchrun` starts."""

import atexit
import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from tqdm import tqdm

from rotbench.errors import RotbenchError, first_line

log = logging.getLogger(__name__)


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if world_size() > 1 else 0


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def is_leader() -> bool:
    return rank() == 0


def my_share[Item](items: Sequence[Item]) -> Sequence[Item]:
    return items[rank() :: world_size()]


def barrier() -> None:
    """Wait for the other processes, joining them first if need be."""
    if world_size() > 1:
        import torch
        from torch import distributed

        if not distributed.is_initialized():
            backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
            distributed.init_process_group(backend, timeout=timedelta(days=1))
            atexit.register(_leave)
        # A reduction on the CPU, since the data commands have chosen no GPU.
        with among_processes():
            distributed.all_reduce(torch.zeros(1))


def _leave() -> None:
    """An orderly end waits for the others, who may be waiting for this failed one's gradients."""
    from torch import distributed

    if group := distributed.group.WORLD:
        group.abort()
        distributed.destroy_process_group()


@contextmanager
def among_processes() -> Iterator[None]:
    """For an exchange, so that when one process fails the others do not bury its error."""
    try:
        yield
    except RuntimeError as error:
        raise RotbenchError(
            f"process {rank()} stops, as it lost touch with another: {first_line(error)}"
        ) from None


def gathered[Item](mine: Item) -> list[Item]:
    """Every process's value, by rank."""
    if world_size() == 1:
        return [mine]
    from torch import distributed

    barrier()
    values: list[Any] = [None] * world_size()
    with among_processes():
        distributed.all_gather_object(values, mine)
    return values


def progress[Item](
    items: Iterable[Item], total: int, label: str, unit: str = "image"
) -> Iterator[Item]:
    """The items, with a bar on standard error once the work proves to be slow.

    A pipe or a file gets a line for each tenth of the work instead, at most one a minute.
    """
    if not is_leader() or (sys.stderr and sys.stderr.isatty()):
        yield from tqdm(
            items, label, total, unit=unit, delay=0.5, mininterval=0.5, disable=not is_leader()
        )
        return
    last_time, last_count = time.monotonic(), 0
    for count, item in enumerate(items, 1):
        yield item
        if time.monotonic() - last_time >= 60 and count - last_count >= total / 10:
            log.info("%s: %d of %d %ss", label, count, total, unit)
            last_time, last_count = time.monotonic(), count
