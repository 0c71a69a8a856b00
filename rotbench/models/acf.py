"""A trained ACF folder, whose methods are its own ways of searching the angles."""

from pathlib import Path

import numpy as np

from rotbench.acf import DEFAULT_METHOD, METHODS
from rotbench.acf.detector import AcfDetector, draw_rotation_map
from rotbench.acf.model import AcfModel
from rotbench.detections import Detections, Detector
from rotbench.errors import RotbenchError
from rotbench.models.description import WEIGHTS
from rotbench.system.files import file_hash


class AcfFolder(Detector):
    own_methods = METHODS

    def __init__(self, folder: Path) -> None:
        self.model = AcfModel.load(folder)
        self.weights_hash = file_hash(folder / WEIGHTS)
        self._default = AcfDetector(self.model, DEFAULT_METHOD)
        self.classes = self._default.classes

    def detect(self, image: np.ndarray) -> Detections:
        return self._default.detect(image)

    def rotation_map(self, image: np.ndarray) -> np.ndarray:
        return draw_rotation_map(self.model, image)

    def variant(self, method: str, boxes: str | None) -> Detector:
        if method not in METHODS:
            raise RotbenchError(
                f"--method {method} does not fit {self.name}: ACF takes {', '.join(METHODS)}"
            )
        detector = AcfDetector(self.model, method, "corners" if boxes == "corners" else "ellipse")
        detector.name, detector.weights_hash = self.name, self.weights_hash
        detector.max_detections = self.max_detections
        return detector
