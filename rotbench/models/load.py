"""From what `--model` names, or from a model in memory, to a `Detector`."""

import re
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from rotbench.detections import Detector
from rotbench.errors import RotbenchError
from rotbench.models import description
from rotbench.models.runtimes import callables

DEFAULT_MODEL = "fasterrcnn_resnet50_fpn"


def is_new_head(model: str) -> bool:
    """Whether this is `HEAD:BACKBONE`, which has to be trained before it detects anything."""
    return re.fullmatch(r"\w\w+:\w+", model) is not None and not model.startswith("py:")


def _is_torchvision(model: str) -> bool:
    return (
        bool(re.fullmatch(r"(fasterrcnn|retinanet|fcos)_\w+", model)) and not Path(model).is_dir()
    )


def weights_of(models: Sequence[str], weights: Path | None) -> list[Path | None]:
    """Each model's weights file: `--weights` belongs to the one torchvision model."""
    if weights and sum(map(_is_torchvision, models)) != 1:
        raise RotbenchError("--weights needs exactly one torchvision model in --model")
    return [weights if _is_torchvision(model) else None for model in models]


def load_detectors(
    models: Sequence[str], weights: Path | None = None, device: str | None = None
) -> list[Detector]:
    pairs = zip(models, weights_of(models, weights), strict=True)
    return [load_detector(model, weights=own, device=device) for model, own in pairs]


def load_detector(
    model: str | Path, *, weights: Path | None = None, device: str | None = None
) -> Detector:
    """Load a torchvision name, a Hugging Face id or folder, a trained folder or `py:MOD:NAME`."""
    model = str(model)
    is_folder = Path(model).is_dir()
    weights_of([model], weights)
    if model.startswith("py:"):
        return callables.load(model)
    if model == "acf" or is_new_head(model):
        raise RotbenchError(
            f"{model} has no weights yet: run `rotbench train SOURCE --model {model} --out DIR`"
        )
    if is_folder and not Path(model, "config.json").exists():
        return _load_trained(Path(model), device)
    if _is_torchvision(model):
        from rotbench.models.runtimes import torchvision

        return torchvision.load(model, weights).to(device)
    if is_folder or re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model):
        from rotbench.models.runtimes import transformers

        return transformers.load(model).to(device)
    raise RotbenchError(
        f"--model {model}: expected a torchvision detector such as {DEFAULT_MODEL}, "
        f"a Hugging Face id, an existing folder or py:MODULE:NAME"
    )


def _load_trained(folder: Path, device: str | None) -> Detector:
    described = description.read(folder)
    detector: Detector
    if described["kind"] == "acf":
        from rotbench.models.acf import AcfFolder

        detector = AcfFolder(folder)
    else:
        from rotbench.models.runtimes import trained

        detector = trained.load(folder, described).to(device)
    detector.name = folder.resolve().name
    detector.trained_for, detector.trained_boxes = described["method"], described["boxes"]
    return detector


def as_detector(model: Any, device: str | None = None) -> Detector:
    """A `Detector` from a name, a torchvision or transformers model, or a plain callable.

    A network is copied, so the caller's own stays as it was, and the copy stays on its device.
    """
    if isinstance(model, Detector):
        return model
    if isinstance(model, str | Path):
        return load_detector(model, device=device)
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "torchvision" in packages:
        from rotbench.models.runtimes.torchvision import wrap
    elif "transformers" in packages:
        from rotbench.models.runtimes.transformers import wrap  # type: ignore[assignment]
    else:
        return callables.CallableDetector(model, getattr(model, "__name__", type(model).__name__))
    return wrap(deepcopy(model)).to(device or str(next(model.parameters()).device))
