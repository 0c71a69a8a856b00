"""The folder that `train` writes for a network: safetensors weights and a description."""

from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from rotbench.errors import RotbenchError, first_line
from rotbench.models.description import DESCRIPTION, FORMAT_VERSION, WEIGHTS, write_photo_marks
from rotbench.models.split import Preprocessing, SplitDetector
from rotbench.system.files import write_bytes, write_json

_BUILDERS = {
    "rotbench": "assembled",
    "torchvision": "runtimes.torchvision",
    "transformers": "runtimes.transformers",
}


def build(architecture: dict[str, Any], labels: list[str], steps: Preprocessing) -> SplitDetector:
    """Any architecture, with random weights and nothing downloaded."""
    if architecture.get("name", "") is None:
        raise RotbenchError(
            "a loaded torchvision model cannot be built again: pass its name and --weights instead"
        )
    builder = import_module(f"rotbench.models.{_BUILDERS[architecture['source']]}")
    return builder.build(architecture, labels, steps)


def _write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    # Copies, because safetensors refuses the tied weights that some heads have.
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_bytes(path, save(copies))


def save_network(detector: SplitDetector, folder: Path, training: dict[str, Any]) -> None:
    assert detector.training
    write_photo_marks(folder, detector.training.photo_marks)
    _write_tensors(folder / WEIGHTS, detector.network.state_dict())
    description = {
        "format": FORMAT_VERSION,
        "kind": "network",
        "method": detector.training.method,
        "pooling": "blend" if detector.blend else "max",
        "boxes": detector.training.boxes,
        "classes": detector.labels,
        "preprocessing": asdict(detector.backbone.preprocessing),
        "architecture": detector.architecture,
        "training": training,
    }
    write_json(folder / DESCRIPTION, description, indent=2)


def load_network(folder: Path, described: dict[str, Any]) -> SplitDetector:
    try:
        steps = Preprocessing(**described["preprocessing"])
        detector = build(described["architecture"], described["classes"], steps)
        if described.get("pooling") == "blend":
            detector.add_blend()
        detector.network.load_state_dict(load_file(folder / WEIGHTS))
    except (KeyError, TypeError, RuntimeError, SafetensorError, FileNotFoundError) as error:
        raise RotbenchError(f"{folder}: the model is damaged: {first_line(error)}") from error
    return detector
