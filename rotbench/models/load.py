"""From what `--model` names, or from a model in memory, to a `Detector`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rotbench.detector import Detector
from rotbench.errors import RotbenchError
from rotbench.models.runtimes import PICKLED, RUNTIMES, LoadOptions, Runtime


def is_new_head(model: Any) -> bool:
    """Whether this is `HEAD:BACKBONE`, which has to be trained before it detects anything."""
    return isinstance(model, str) and re.fullmatch(r"(?!py:)\w\w+:\w+", model) is not None


def load_detector(
    model: Any,
    *,
    weights: Path | str | None = None,
    device: str | None = None,
    processor: Any = None,
) -> Detector:
    """A `Detector` from whatever `--model` takes, from a loaded model, or from a function.

    A loaded network is copied, so the caller's own stays as it was. Without `device`, the copy
    stays on its device. `processor` is a transformers image processor, or a dict of its settings,
    in place of the one that was saved with the model.
    """
    model = os.fspath(model) if isinstance(model, os.PathLike) else model
    [weights] = weights_of([model], Path(weights) if weights else None)
    runtime = _runtime_of(model)
    if processor is not None and runtime and not runtime.takes_processor:
        raise RotbenchError("processor: it is for a transformers model, or an ONNX export of one")
    if isinstance(model, Detector):
        return model
    if is_new_head(model) or (isinstance(model, str) and model == "acf"):
        raise RotbenchError(
            f"{model} has no weights yet: run `rotbench train SOURCE --model {model} --out DIR`"
        )
    if not runtime and isinstance(model, str) and model.lower().endswith(PICKLED):
        raise RotbenchError(
            f"{model}: {'' if Path(model).is_file() else 'no such file; and '}"
            f"rotbench never unpickles a model, as that can run code. Export it "
            f"(`yolo export model={model} format=onnx dynamic=True`) and pass the .onnx file, "
            f"or load it in a module of your own and pass py:MODULE:NAME. "
            f"A torchvision state dict goes in --weights"
        )
    if not runtime:
        kinds = "; ".join(runtime.usage for runtime in RUNTIMES)
        raise RotbenchError(f"--model {model!s:.200}: expected one of these: {kinds}")
    return runtime.load(model, LoadOptions(weights, device, processor))


def weights_of(models: Sequence[Any], weights: Path | None) -> list[Path | None]:
    """Each model's weights file: `--weights` belongs to the one model that takes one."""
    takes = [bool(runtime and runtime.takes_weights) for runtime in map(_runtime_of, models)]
    if weights and sum(takes) != 1:
        raise RotbenchError("--weights needs exactly one torchvision model in --model")
    return [weights if does else None for does in takes]


def _runtime_of(model: Any) -> Runtime | None:
    return next((runtime for runtime in RUNTIMES if runtime.accepts(model)), None)
