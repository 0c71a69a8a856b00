"""OpenCV's HOG people detector on 36 rotations. It needs OpenCV 4, so it has its own process."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from rotbench.acf import ANGLES
from rotbench.acf.detector import AcfDetector
from rotbench.acf.model import AcfModel
from rotbench.geometry import Rotation
from rotbench.geometry.rotation import size_of

PERSON_SHARE = 96 / 128
"""The height of the person in HOG's window."""
LOWEST_MARGIN = -0.5
"""Below OpenCV's default of 0, so that the precision-recall curve is not cut short."""


class HogDetector(AcfDetector):
    """HOG's windows, with the same oriented suppression and box shape as ACF's."""

    def __init__(self, model: AcfModel, worker: subprocess.Popen, scratch: Path) -> None:
        super().__init__(model)
        self._worker, self._image_path = worker, scratch / "image.npy"

    def windows(self, image: np.ndarray) -> np.ndarray:
        np.save(self._image_path, image)
        print(self._image_path, file=self._worker.stdin, flush=True)
        windows = np.reshape(json.loads(self._worker.stdout.readline()), (-1, 5))
        windows[:, 2] /= self.model.window.height
        return windows


@contextmanager
def hog_detector(model: AcfModel, packages: Path) -> Iterator[HogDetector]:
    """OpenCV 4 is installed into `packages` on first use, and the environment is left alone."""
    if not packages.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run([*pip, packages, "opencv-python-headless<5"], check=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": str(packages)},
        ) as worker,
    ):
        yield HogDetector(model, worker, Path(scratch))


def hog_windows(image: np.ndarray) -> list[list[float]]:
    """Rows of (x, y, person's height, angle, margin)."""
    hog = cv2.HOGDescriptor()
    hog.setSVMDetector(cv2.HOGDescriptor.getDefaultPeopleDetector())
    rows = []
    for angle in ANGLES:
        rotation = Rotation.of(-angle, size_of(image))
        boxes, margins = hog.detectMultiScale(
            rotation.image(image), LOWEST_MARGIN, (8, 8), scale=2 ** (1 / 8), groupThreshold=0
        )
        for box, margin in zip(boxes, margins, strict=True):
            centre = rotation.inverse.points(box[:2] + box[2:] / 2)
            rows.append([*centre, box[3] * PERSON_SHARE, angle, float(margin)])
    return rows


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(hog_windows(np.load(line.rstrip("\n")))), flush=True)
