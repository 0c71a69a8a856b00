"""An entry of `detections.json`, and its picture."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from rotbench.detections import Detection
from rotbench.drawing import draw_boxes
from rotbench.geometry import Rotation
from rotbench.geometry.boxes import bounds
from rotbench.geometry.oriented import box_corners
from rotbench.geometry.rotation import size_of
from rotbench.jobs.settings import PredictSettings
from rotbench.methods.method import Result
from rotbench.system.files import atomic

Entry = dict[str, Any]


def describe(image: np.ndarray, result: Result) -> Entry:
    """What the entries of a photo and of a frame have in common."""
    return {
        "width": image.shape[1],
        "height": image.shape[0],
        "angle": None if result.angle is None else round(result.angle, 1) % 360,
        "scene": result.scene,
        "detections": list(map(_described, result.detections)),
    }


def _described(found: Detection) -> Entry:
    described: Entry = {
        "class": found.class_name,
        "score": round(found.score, 5),
        "xyxy": found.xyxy.round(2).tolist(),
    }
    if found.angle is not None:
        described["angle"] = found.angle
    if found.corners is not None:
        described["corners"] = found.corners.round(2).tolist()
    return described


def write_entries(path: Path, lines: Iterable[str]) -> None:
    """One JSON list with an entry a line, from each entry's JSON. None of it is held in memory."""
    with atomic(path) as temporary, temporary.open("w") as file:
        file.write("[")
        for number, line in enumerate(lines):
            file.write((",\n" if number else "\n") + line.rstrip())
        file.write("\n]\n")


def draw(image: np.ndarray, entry: Entry, settings: PredictSettings) -> np.ndarray:
    """The image with its entry's boxes, so that a resumed run draws what a whole one does."""
    shown = [found for found in entry["detections"] if found["score"] >= settings.draw_above]
    names, scores = [found["class"] for found in shown], [found["score"] for found in shown]
    boxes = np.array([found["xyxy"] for found in shown]).reshape(-1, 4)
    is_oriented = any("corners" in found for found in shown)
    corners = np.array([found["corners"] for found in shown]) if is_oriented else None
    if settings.level:
        rotation = _levelling(image, entry)
        corners = rotation.points(box_corners(boxes) if corners is None else corners)
        image, boxes = rotation.image(image), bounds(corners)
    return draw_boxes(image, boxes, names, np.array(scores), corners=corners)


def _levelling(image: np.ndarray, entry: Entry) -> Rotation:
    """Nothing is cut off, so a video's frames all go on the square that holds any turn of them."""
    angle, (width, height) = -(entry["angle"] or 0) % 360, size_of(image)
    if "frame" not in entry:
        return Rotation.of(angle, (width, height))
    half = math.ceil(math.hypot(width, height) / 2)
    centres = (width / 2, height / 2), (half, half)
    return Rotation(angle, (width, height), (2 * half, 2 * half), *centres)
