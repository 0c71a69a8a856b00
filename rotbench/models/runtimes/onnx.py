"""`FILE.onnx`: Ultralytics' exports, and DETR-style logits and boxes."""

import ast
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rotbench.detector import Detector
from rotbench.errors import RotbenchError, first_line
from rotbench.geometry import Size
from rotbench.models.runtimes import LoadOptions
from rotbench.models.runtimes.decoding import UnknownLayout, names_in_order
from rotbench.models.runtimes.onnx_detr import OnnxDetr, detr_outputs
from rotbench.models.runtimes.onnx_session import Session
from rotbench.models.runtimes.yolo import Description, YoloDetector
from rotbench.system.files import file_hash, fingerprint

_LARGEST_SIDE = 8192


@dataclass(frozen=True)
class _FirstOutput:
    session: Session

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        [name] = self.session.inputs
        return next(iter(self.session.run({name: batch}).values()))


def load(name: str, options: LoadOptions) -> Detector:
    path = Path(name)
    if not path.is_file():
        raise RotbenchError(f"{name}: no such file")
    session = Session(path, options.device)
    detector: OnnxDetr | YoloDetector
    try:
        described = _describe(session)
        if detr_outputs(session):
            own_size = described.size if "imgsz" in session.metadata else None
            fixed = described.size if described.is_fixed else None
            detector = OnnxDetr(session, described.names, own_size, fixed, options.processor)
        elif len(session.inputs) == 1 and (described.names or len(session.outputs) == 1):
            if options.processor:
                raise RotbenchError(f"processor: {name} is a YOLO, which has no use for one")
            detector = YoloDetector(path.name, _FirstOutput(session), described)
        else:
            raise UnknownLayout
    except UnknownLayout:
        raise RotbenchError(
            f"{name}: not a layout that rotbench knows: {session.shapes()}. "
            f"Decode it in a function, and pass that as py:MODULE:NAME"
        ) from None
    detector.device = session.device
    # Large weights are kept in a file whose name starts with the model's.
    beside = [file for file in path.parent.iterdir() if file.name.startswith(path.name)]
    files = [path, *sorted(file for file in beside if file.name.endswith("data"))]
    detector.fingerprint = fingerprint(list(map(file_hash, files)), detector.fingerprint)
    return detector


def _describe(session: Session) -> Description:
    name, shape = next(iter(session.inputs.items()), ("", []))
    if len(shape) != 4 or not session.input_types[name].startswith("float"):
        raise UnknownLayout
    channels = shape[1] if isinstance(shape[1], int) else 3
    task = session.metadata.get("task", "detect")
    if channels not in (1, 3) or task not in ("detect", "segment", "pose", "obb"):
        raise UnknownLayout
    is_fixed = all(isinstance(side, int) for side in shape[2:])
    try:
        return Description(
            names_in_order(_literal(session, "names", None) or _literal(session, "id2label", [])),
            _size(shape[2:] if is_fixed else _literal(session, "imgsz", 640)),
            is_fixed,
            stride=max(32, _size(_literal(session, "stride", 32))[0]),
            is_oriented=task == "obb",
            extras=_extras(session, task),
            channels=channels,
        )
    except (ValueError, TypeError, SyntaxError, OverflowError, RecursionError) as error:
        raise RotbenchError(
            f"{session.path}: its metadata is damaged: {first_line(error)}"
        ) from None


def _literal(session: Session, key: str, default: Any) -> Any:
    """A value that was stored as Python's text for it. Anything but plain data is refused."""
    return ast.literal_eval(session.metadata[key]) if key in session.metadata else default


def _size(sides: Any) -> Size:
    """From one side, or a height and a width."""
    height, width = np.broadcast_to(sides, 2).astype(int).tolist()
    if not 0 < min(height, width) <= max(height, width) <= _LARGEST_SIDE:
        raise ValueError(f"a size of {width} x {height}")
    return width, height


def _extras(session: Session, task: str) -> int:
    if task == "pose":
        return math.prod(map(int, _literal(session, "kpt_shape", (17, 3))))
    shapes = list(session.outputs.values())
    if task == "segment" or [len(shape) for shape in shapes] == [3, 4]:
        masks = shapes[-1][1]
        return masks if isinstance(masks, int) else 32
    return int(task == "obb")
