"""Sharing work among the processes that `torchrun` starts."""

import atexit
import os
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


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


def progress(items: Iterable[Item], total: int, label: str, unit: str = "image") -> Iterator[Item]:
    """The items, with a bar on standard error once the work proves to be slow."""
    yield from tqdm(
        items, label, total, unit=unit, delay=0.5, mininterval=0.5, disable=not is_leader()
    )
