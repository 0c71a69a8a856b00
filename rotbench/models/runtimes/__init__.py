"""The kinds of model that rotbench runs, one file each, and the table that tells them apart."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rotbench.system.imports import deferred

if TYPE_CHECKING:
    from rotbench.detector import Detector

PICKLED = (".pt", ".pth", ".ckpt")
_OTHER_FILES = (".onnx", ".safetensors", ".engine", ".torchscript", ".tflite")


@dataclass(frozen=True)
class LoadOptions:
    weights: Path | None = None
    device: str | None = None
    processor: Any = None
    """A transformers image processor, in place of the one that was saved with the model."""


@dataclass(frozen=True)
class Runtime:
    """Turns one kind of model into a `Detector`."""

    usage: str
    """What it takes, in the words of an error message."""
    accepts: Callable[[Any], bool]
    """Whether a `--model` string, or a loaded object, is of its kind. It should import nothing."""
    load: Callable[[Any, LoadOptions], Detector]
    takes_weights: bool = False
    takes_processor: bool = False


def named(pattern: str) -> Callable[[Any], bool]:
    return lambda model: isinstance(model, str) and bool(re.fullmatch(pattern, model))


def folder_with(file: str) -> Callable[[Any], bool]:
    return lambda model: isinstance(model, str) and Path(model, file).exists()


def object_from(package: str) -> Callable[[Any], bool]:
    return lambda model: any(
        kind.__module__.partition(".")[0] == package for kind in type(model).__mro__
    )


def _is_folder(model: Any) -> bool:
    return isinstance(model, str) and Path(model).is_dir()


def _is_hub_id(model: Any) -> bool:
    """A path such as `runs/best.pt` looks like one too, whether or not the file is there."""
    if not named(r"\w[\w.-]*/\w[\w.-]*")(model):
        return False
    return not (model.lower().endswith(PICKLED + _OTHER_FILES) or Path(model).is_file())


def _is_wrapper(model: Any) -> bool:
    names = {kind.__name__ for kind in type(model).__mro__}
    if "Pipeline" in names:
        return object_from("transformers")(model)
    return bool(names & {"DataParallel", "DistributedDataParallel", "OptimizedModule"})


def _ours(usage: str, accepts: Callable[[Any], bool], loader: str, **options: Any) -> Runtime:
    return Runtime(usage, accepts, deferred(f"models.runtimes.{loader}"), **options)


RUNTIMES = [
    _ours("py:MODULE:NAME", named(r"py:.*"), "callables:load_named", takes_processor=True),
    _ours(
        "a Hugging Face folder",
        folder_with("config.json"),
        "transformers:load",
        takes_processor=True,
    ),
    _ours("a trained folder", _is_folder, "trained:load"),
    _ours("FILE.onnx", named(r"(?i).*\.onnx"), "onnx:load", takes_processor=True),
    _ours(
        "a torchvision detector such as fasterrcnn_resnet50_fpn",
        named(r"((faster|mask|keypoint)rcnn|retinanet|fcos)_\w+"),
        "torchvision:load",
        takes_weights=True,
    ),
    _ours("a Hugging Face id", _is_hub_id, "transformers:load", takes_processor=True),
    _ours(
        "a pipeline or a wrapped model", _is_wrapper, "wrappers:load_object", takes_processor=True
    ),
    _ours("a loaded Ultralytics model", object_from("ultralytics"), "ultralytics:load_object"),
    _ours("a loaded torchvision model", object_from("torchvision"), "torchvision:load_object"),
    _ours(
        "a loaded transformers model",
        object_from("transformers"),
        "transformers:load_object",
        takes_processor=True,
    ),
    _ours("a function", callable, "callables:load"),
]
"""The first that accepts a model loads it, so insert your own at the front."""
