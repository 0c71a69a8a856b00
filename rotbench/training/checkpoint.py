"""A training's whole state in one safetensors file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from rotbench.system.files import write_bytes
from rotbench.training.step import Stepper


@dataclass
class Progress:
    step: int = 0
    epoch_loss: float = 0.0
    """Summed over the steps of the epoch that is under way."""
    epoch_seconds: float = 0.0
    log: list[dict[str, float]] = field(default_factory=list)
    kept_epoch: int | None = None
    """The validated epoch whose weights training will end with, so far."""
    kept_map: float = -1.0
    best_weights: dict[str, Tensor] = field(default_factory=dict)


def snapshot(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key: value.detach().to("cpu", copy=True).contiguous() for key, value in tensors.items()}


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]
    progress: str

    @classmethod
    def take(cls, stepper: Stepper, progress: Progress) -> Self:
        groups = {"network": stepper.network.state_dict()} | stepper.optimiser.state_dict()["state"]
        tensors: dict[str, Tensor] = {}
        for group, own in groups.items():
            tensors |= {f"{group}/{key}": value for key, value in snapshot(own).items()}
        tensors |= {f"best/{key}": value for key, value in progress.best_weights.items()}
        plain = vars(progress) | {"best_weights": {}, "scaler": stepper.scaler.state_dict()}
        return cls(tensors, json.dumps(plain))

    def restore(self, stepper: Stepper) -> Progress:
        groups: dict[str, dict[str, Tensor]] = {}
        for key, value in self.tensors.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = value.clone()
        stepper.network.load_state_dict(groups.pop("network"))
        plain = json.loads(self.progress) | {"best_weights": groups.pop("best", {})}
        state = {int(index): values for index, values in groups.items()}
        stepper.optimiser.load_state_dict(stepper.optimiser.state_dict() | {"state": state})
        # A device that needed no scaler left none.
        if scaler := plain.pop("scaler"):
            stepper.scaler.load_state_dict(scaler)
        return Progress(**plain)

    def write(self, path: Path) -> None:
        write_bytes(path, save(self.tensors, {"progress": self.progress}))

    @classmethod
    def read(cls, path: Path) -> Self:
        with safe_open(path, "pt") as file:
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            return cls(tensors, file.metadata()["progress"])
