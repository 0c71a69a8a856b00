"""A function with a fixed input: `--model py:examples.fastestdet:detect`.

The variable FASTESTDET names the folder that holds FastestDet.onnx and coco.names.
"""

import os
from pathlib import Path

import numpy as np
import onnxruntime
from scipy.special import expit

from rotbench import Detections

SIDE = 352
FOLDER = Path(os.environ.get("FASTESTDET", "data/fastestdet"))
NAMES = np.array((FOLDER / "coco.names").read_text().splitlines())

session = onnxruntime.InferenceSession(FOLDER / "FastestDet.onnx")


def detect(image):
    """`image` is RGB, and always 352 x 352."""
    bgr = image[None, :, :, ::-1].transpose(0, 3, 1, 2).astype(np.float32) / 255
    [[grid]] = session.run(None, {session.get_inputs()[0].name: bgr})
    cells = grid.reshape(len(grid), -1).T
    rows, columns = np.divmod(np.arange(len(cells)), grid.shape[2])
    centres = (np.column_stack([columns, rows]) + np.tanh(cells[:, 1:3])) * SIDE / grid.shape[2]
    halves = expit(cells[:, 3:5]) * SIDE / 2
    scores = cells[:, 0] ** 0.6 * cells[:, 5:].max(axis=1) ** 0.4
    names = NAMES[cells[:, 5:].argmax(axis=1)]
    found = Detections(np.hstack([centres - halves, centres + halves]), scores, names)
    return found[scores > 0.001].suppressed(0.45)


detect.classes = NAMES.tolist()
detect.input_size = (SIDE, SIDE)
