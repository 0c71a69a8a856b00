"""Where networks run."""

import hashlib
import os
import time
from contextlib import suppress
from typing import Any, Self

import torch
from torch import Tensor, nn

from rotbench.errors import RotbenchError, first_line
from rotbench.system.processes import world_size

_FIRST_PROCESS = os.getpid()


class TooLarge(RotbenchError, torch.OutOfMemoryError):
    """A batch of one does not fit. A caller that holds other work may still make room."""

    def __str__(self) -> str:
        return "one image does not fit in the device's memory; lower --size"


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else a GPU when present: under `torchrun`, this process's own."""
    try:
        device = torch.device(name or _default_device())
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise RotbenchError(f"--device {name}: {first_line(error)}") from None
    if device.type == "cuda" and world_size() > 1:
        torch.cuda.set_device(device)
    return device


def _default_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    # Processes cannot sum their gradients on Apple's GPU.
    return "mps" if torch.backends.mps.is_available() and world_size() == 1 else "cpu"


def pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """A host tensor in memory from which a copy to `device` need not be waited for."""
    staged = staging_buffer(tensor, device)
    return tensor if staged is tensor else staged.copy_(tensor)


def staging_buffer(like: Tensor, device: torch.device) -> Tensor:
    """Unset memory of this host tensor's shape: pinned for CUDA, and otherwise its own."""
    if device.type == "cuda":
        # A driver may refuse to pin more, and the copy is then only slower.
        with suppress(RuntimeError):
            return torch.empty_like(like, pin_memory=True)
    return like


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on the device. From pinned memory, CUDA copies it in the background."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def make_fork_safe() -> None:
    """OpenMP's threads do not survive a fork, and a child that waits for them hangs."""
    if os.getpid() != _FIRST_PROCESS:
        torch.set_num_threads(1)


class Stopwatch:
    """The time that a block takes for each of its `parts`. On a GPU, only reading it waits."""

    def __init__(self, device: torch.device, parts: int = 1) -> None:
        self._device, self._is_cuda, self._parts = device, device.type == "cuda", parts

    def __enter__(self) -> Self:
        self._start = self._now()
        return self

    def __exit__(self, *error: object) -> None:
        self._end = self._now()

    def _now(self) -> Any:
        if not self._is_cuda:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        if self._device.index == torch.cuda.current_device():
            event.record()
        else:
            event.record(torch.cuda.current_stream(self._device))
        return event

    def seconds(self) -> float:
        if not self._is_cuda:
            return (self._end - self._start) / self._parts
        self._end.synchronize()
        return self._start.elapsed_time(self._end) / 1000 / self._parts


def hash_weights(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(module.state_dict().items()):
        if tensor.is_floating_point():
            digest.update(name.encode())
            digest.update(tensor.detach().float().cpu().contiguous().numpy())
    return digest.hexdigest()[:24]
