"""A runtime of your own: `--model logo.png` finds that picture by template matching.

python -m examples.template_runtime eval DATA --model logo.png
"""

import sys
from pathlib import Path

import cv2
import numpy as np

from rotbench import Detections, Detector, cli, read_image
from rotbench.models.runtimes import RUNTIMES, LoadOptions, Runtime, named
from rotbench.system.files import file_hash, fingerprint


class TemplateDetector(Detector):
    """Its one class is the file's name. It takes any size, so it keeps the default scale of 1."""

    def __init__(self, path: Path) -> None:
        self.template, self.name, self.classes = read_image(path), path.stem, (path.stem,)
        self.fingerprint = fingerprint(file_hash(path), self.name)

    def detect(self, image: np.ndarray) -> Detections:
        height, width = self.template.shape[:2]
        if image.shape[0] < height or image.shape[1] < width:
            return Detections()
        likeness = cv2.matchTemplate(image, self.template, cv2.TM_CCOEFF_NORMED)
        y, x = np.nonzero((likeness == cv2.dilate(likeness, np.ones((5, 5)))) & (likeness > 0.1))
        boxes = np.column_stack([x, y, x + width, y + height])
        return Detections(boxes, likeness[y, x], [self.name] * len(x)).best(self.max_detections)


def load(name: str, options: LoadOptions) -> Detector:
    return TemplateDetector(Path(name))


RUNTIME = Runtime("a picture to find, as FILE.png", named(r".*\.png"), load)

if __name__ == "__main__":
    RUNTIMES.insert(0, RUNTIME)
    sys.exit(cli.main())
