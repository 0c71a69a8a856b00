"""A training's whole state in one safetensors file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from rotbench.system.files import write_bytes


@dataclass
class Progress:
    step: int = 0
    epoch_loss: float = 0.0
    """Summed over the steps of the epoch that is under way."""
    epoch_seconds: float = 0.0
    log: list[dict[str, float]] = field(default_factory=list)
    scaler: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]
    progress: str

    @classmethod
    def take(cls, network: nn.Module, optimiser: torch.optim.Optimizer, progress: Progress) -> Self:
        tensors = {f"network/{key}": value for key, value in network.state_dict().items()}
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{key}": value for key, value in state.items()}
        copies = {
            key: value.detach().to("cpu", copy=True).contiguous() for key, value in tensors.items()
        }
        return cls(copies, json.dumps(vars(progress)))

    def restore(self, network: nn.Module, optimiser: torch.optim.Optimizer) -> Progress:
        groups: dict[str, dict[str, Tensor]] = {}
        for key, value in self.tensors.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = value.clone()
        network.load_state_dict(groups.pop("network"))
        state = {int(index): values for index, values in groups.items()}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        return Progress(**json.loads(self.progress))

    def write(self, path: Path) -> None:
        write_bytes(path, save(self.tensors, {"progress": self.progress}))

    @classmethod
    def read(cls, path: Path) -> Self:
        with safe_open(path, "pt") as file:
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            return cls(tensors, file.metadata()["progress"])
