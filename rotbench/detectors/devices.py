"""Where networks run."""

import hashlib
import os

import torch
from torch import nn

from rotbench.errors import RotbenchError, first_line


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else CUDA when present: under `torchrun`, this process's own GPU."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise RotbenchError(f"--device {name}: {first_line(error)}") from None
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def hash_weights(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(module.state_dict().items()):
        if tensor.is_floating_point():
            digest.update(name.encode())
            digest.update(tensor.detach().float().cpu().contiguous().numpy())
    return digest.hexdigest()[:24]
