"""Any function from an RGB array to `Detections`, and `py:MODULE:NAME`."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from rotbench.detections import Detections
from rotbench.detector import Detector, detect_padded
from rotbench.errors import RotbenchError
from rotbench.models.load import load_detector
from rotbench.models.runtimes import LoadOptions
from rotbench.system.imports import import_users


class CallableDetector(Detector):
    """The function's attributes `classes` and `input_size` are read, if it has them."""

    def __init__(self, function: Callable[[np.ndarray], Any]) -> None:
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        if classes := getattr(function, "classes", None):
            self.classes = tuple(classes)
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
        if not isinstance(found, Detections):
            raise RotbenchError(
                f"{self.name}: expected it to return rotbench.Detections, "
                f"got {type(found).__name__}"
            )
        return found


def load(function: Callable[[np.ndarray], Any], options: LoadOptions) -> Detector:
    return CallableDetector(function)


def load_named(spec: str, options: LoadOptions) -> Detector:
    detector = copy(load_detector(import_users(spec), device=options.device))
    detector.name = spec
    return detector
