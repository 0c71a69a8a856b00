"""A detector that needs no network: each bright red, green or blue patch is an object."""

import os
import time

import cv2
import numpy as np

from rotbench import Detections

calls = []


def detect(image):
    calls.append(image.shape)
    time.sleep(float(os.environ.get("BLOBS_SECONDS", 0)))
    rows = []
    for channel, name in enumerate(("red", "green", "blue")):
        stats = cv2.connectedComponentsWithStats((image[..., channel] > 157).astype(np.uint8))[2]
        rows += [([x, y, x + w, y + h], area / (area + 50), name) for x, y, w, h, area in stats[1:]]
    return Detections(*zip(*rows, strict=True))


def wrong_type(image):
    return [[0, 0, 1, 1]]
