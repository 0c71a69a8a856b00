"""`py:MODULE:NAME`: any function from an RGB array to `Detections`."""

import importlib
import sys
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from rotbench.detections import Detections, Detector
from rotbench.errors import RotbenchError
from rotbench.system.files import file_hash


class CallableDetector(Detector):
    resizes_itself = True

    def __init__(self, function: Callable[[np.ndarray], Any], name: str) -> None:
        if not callable(function):
            raise RotbenchError(f"{name}: expected a callable, got {type(function).__name__}")
        self.function, self.name = function, name
        if classes := getattr(function, "classes", None):
            self.classes = tuple(classes)

    def detect(self, image: np.ndarray) -> Detections:
        # A copy, since the function may draw on pixels that other views still need.
        found = self.function(image.copy())
        if not isinstance(found, Detections):
            raise RotbenchError(
                f"{self.name}: expected it to return rotbench.Detections, "
                f"got {type(found).__name__}"
            )
        return found


def load(spec: str) -> CallableDetector:
    _, _, path = spec.partition(":")
    module_name, _, name = path.partition(":")
    if not (module_name and name):
        raise RotbenchError(f"--model {spec}: expected py:MODULE:NAME")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        module = importlib.import_module(module_name)
        function = attrgetter(name)(module)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise RotbenchError(f"--model {spec}: {error}") from None
    detector = CallableDetector(function, spec)
    detector.weights_hash = file_hash(Path(module.__file__)) if module.__file__ else None
    return detector
