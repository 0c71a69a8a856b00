"""Any function from an RGB array to `Detections`, and `py:MODULE:NAME`."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

import numpy as np

from rotbench.detections import Detections, class_names_of
from rotbench.detector import Detector, detect_padded
from rotbench.errors import RotbenchError
from rotbench.models.load import load_detector
from rotbench.models.runtimes import LoadOptions
from rotbench.models.runtimes.decoding import names_in_order
from rotbench.system.imports import import_users


class CallableDetector(Detector):
    """The function's attributes `classes` and `input_size` are read, if it has them."""

    def __init__(self, function: Callable[[np.ndarray], Any]) -> None:
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        classes = getattr(function, "classes", None)
        self.labels = [] if classes is None else names_in_order(classes)
        self.classes = tuple(filter(None, self.labels)) or None
        match getattr(function, "input_size", None):
            case None:
                pass
            case (int(width), int(height)) if min(width, height) >= 16:
                self.input_size = width, height
            case other:
                raise RotbenchError(
                    f"{self.name}: expected input_size to be (width, height), got {other!r}"
                )

    def detect(self, image: np.ndarray) -> Detections:
        if self.input_size:
            return detect_padded(self._call, image, self.input_size)
        # A copy, since the function may draw on pixels that other views still need.
        return self._call(image.copy())

    def _call(self, image: np.ndarray) -> Detections:
        found = self.function(image)
        if isinstance(found, Detections):
            return found
        # torchvision's models give a list, with a dict for each image.
        first = found[0] if isinstance(found, list) and len(found) == 1 else found
        if isinstance(first, Mapping):
            return self._from_dict(first)
        if all(hasattr(found, column) for column in ("xyxy", "confidence", "class_id")):
            return Detections.from_supervision(found, self.labels)
        raise RotbenchError(
            f"{self.name}: expected it to return rotbench.Detections, supervision's, "
            f"or torchvision's dict, got {type(found).__name__}"
        )

    def _from_dict(self, found: Mapping[str, Any]) -> Detections:
        if not {"boxes", "scores", "labels"} <= found.keys():
            raise RotbenchError(f"{self.name}: expected a dict of boxes, scores and labels")
        boxes, scores, labels = (_array(found[key]) for key in ("boxes", "scores", "labels"))
        is_named = labels.dtype.kind in "UO"
        return Detections(
            boxes, scores, labels if is_named else class_names_of(labels, self.labels)
        )


def _array(values: Any) -> np.ndarray:
    """A tensor may be on a GPU, need a gradient, or have a type that numpy lacks."""
    return np.asarray(values.detach().cpu().double() if hasattr(values, "detach") else values)


def load(function: Callable[[np.ndarray], Any], options: LoadOptions) -> Detector:
    return CallableDetector(function)


def load_named(spec: str, options: LoadOptions) -> Detector:
    model = import_users(spec)
    detector = copy(load_detector(model, device=options.device, processor=options.processor))
    detector.name = spec
    return detector
