"""An ONNX file that gives a DETR's logits and boxes."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rotbench.detections import Detections
from rotbench.detector import Detector, detect_padded, rounded_up
from rotbench.errors import RotbenchError
from rotbench.geometry import Size
from rotbench.geometry.rotation import size_of
from rotbench.models.runtimes import decoding
from rotbench.models.runtimes.onnx_session import Session
from rotbench.models.runtimes.processors import Processing
from rotbench.system.files import fingerprint, read_json

log = logging.getLogger(__name__)

_STRIDE, _TRIAL_SIZE = 32, (320, 320)


def detr_outputs(session: Session) -> list[str]:
    """The names of its (1, queries, classes) logits and (1, queries, 4) boxes, or none."""
    names = [name for name, shape in session.outputs.items() if len(shape) == 3]
    pair = [next((name for name in names if word in name), "") for word in ("logits", "boxes")]
    return pair if all(pair) else []


class OnnxDetr(Detector):
    """What the metadata lacks is read from the JSON files that transformers saves with a model."""

    def __init__(
        self,
        session: Session,
        names: Sequence[str],
        own_size: Size | None,
        input_size: Size | None,
        processor: Any = None,
    ) -> None:
        self.session, self.name, self.input_size = session, session.path.name, input_size
        if list(session.inputs)[1:] not in ([], ["pixel_mask"]):
            raise decoding.UnknownLayout
        config = _beside(session.path, "config.json")
        self.labels = list(names) or decoding.names_in_order(config.get("id2label") or ())
        self.classes = tuple(filter(None, self.labels)) or None
        settings = processor or _beside(session.path, "preprocessor_config.json")
        model_type = config.get("model_type")
        self.processing = Processing.of(settings, model_type)
        width, height = input_size or _TRIAL_SIZE
        logits, boxes = self._run(np.zeros((height, width, 3), np.uint8))
        # Boxes in pixels are some other layout.
        if boxes.shape != (len(logits), 4) or boxes.min() < 0 or boxes.max() > 2:
            raise decoding.UnknownLayout
        self.queries = len(logits)
        self.has_background = self._ends_in_background(logits, model_type)
        if not (settings or model_type):
            # Of the usual exports, only RT-DETR's family has neither a background nor a mask.
            is_rt_detr = not self.has_background and len(session.inputs) == 1
            self.processing = Processing.of({}, "rt_detr" if is_rt_detr else None)
            log.info(
                "%s has no preprocessor_config.json beside it, so it gets %s preprocessing.",
                *(session.path, "RT-DETR's" if is_rt_detr else "DETR's"),
            )
        if own_size and not processor:
            side = max(own_size)
            self.processing = replace(self.processing, short_side=side, long_side=side)
        self.fingerprint = fingerprint(self.labels, self.processing, self.has_background)

    def _ends_in_background(self, blank_logits: np.ndarray, model_type: str | None) -> bool:
        count = blank_logits.shape[1]
        if self.labels and count - len(self.labels) not in (0, 1):
            raise RotbenchError(
                f"{self.session.path}: its {count} logits do not fit "
                f"its {len(self.labels)} class names"
            )
        if model_type:
            return model_type in decoding.SOFTMAX_TYPES
        if self.labels:
            return count > len(self.labels)
        # Most queries find nothing in a blank image, and only "no object" can be sure of that.
        is_sure = (blank_logits.argmax(axis=1) == count - 1) & (blank_logits[:, -1] > 0)
        return bool(is_sure.mean() >= 0.5)

    def scale(self, size: Size) -> float:
        return super().scale(size) if self.input_size else self.processing.scale(size)

    def detect(self, image: np.ndarray) -> Detections:
        size = self.input_size or size_of(image)
        # The DETRs with a background take any size. The others join maps of several strides.
        if not (self.input_size or self.has_background):
            size = decoding.with_cells(rounded_up(size, _STRIDE), self.queries)
        return detect_padded(self._detect_exactly, image, size)

    def _run(self, image: np.ndarray) -> list[np.ndarray]:
        pixels, *masks = self.session.inputs
        inputs = {pixels: self.processing.batch(image)}
        for name in masks:
            sides = zip(self.session.inputs[name][1:], image.shape, strict=False)
            shape = [fixed if isinstance(fixed, int) else side for fixed, side in sides]
            # The padding counts as picture, so that boxes are shares of the whole input.
            inputs[name] = np.ones((1, *shape))
        outputs = self.session.run(inputs)
        return [outputs[name][0].astype(float) for name in detr_outputs(self.session)]

    def _detect_exactly(self, image: np.ndarray) -> Detections:
        logits, boxes = self._run(image)
        decoding.check_finite(self.name, logits, boxes)
        return decoding.from_queries(
            logits, boxes, size_of(image), self.labels, self.has_background, self.max_detections
        )


def _beside(path: Path, name: str) -> dict[str, Any]:
    """Hugging Face repositories keep their exports in a folder `onnx`, below these files."""
    folder = path.absolute().parent
    for file in (folder / name, *([folder.parent / name] if folder.name == "onnx" else [])):
        if file.is_file() and isinstance(settings := read_json(file), dict):
            return settings
    return {}
