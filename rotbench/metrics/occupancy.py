"""How much of its box an object fills, by angle and box rule."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from rotbench.datasets import Dataset
from rotbench.datasets.load import as_dataset
from rotbench.errors import RotbenchError
from rotbench.geometry import AngleSet, box_areas, masks
from rotbench.geometry.angles import cos_sin
from rotbench.geometry.boxes import outline, paired_iou, turned_sides

RULES = ("mask", "corners", "ellipse", "tta")
_CHUNK = 256


@dataclass(frozen=True)
class Occupancy:
    """Means over objects, with a row for each angle and a column for each of `RULES`."""

    angles: tuple[float, ...]
    occupancy: np.ndarray
    iou: np.ndarray
    """With the mask's own box: in the rotated image, or for `tta` in the unrotated one."""
    objects: int
    has_masks: bool
    """If not, each object's original box stands in for its mask."""


def measure_occupancy(dataset: Dataset | Path | str, angles: Any = "0:360:5") -> Occupancy:
    """Measure every object that is not a crowd, at these degrees. No image is read."""
    dataset, angles = as_dataset(dataset), AngleSet.parse(angles)
    if not angles.fixed:
        raise RotbenchError("occupancy is a curve over fixed angles; give a list or a range")
    objects = [item for sample in dataset.samples for item in sample.instances if not item.crowd]
    masked = [item.mask for item in objects if item.mask is not None]
    if masked:
        dataset.notes["objects left out for having no mask"] = len(objects) - len(masked)
    shapes = masked or [[outline(item.box, "corners")] for item in objects]
    areas = np.array([masks.area(shape) for shape in shapes])
    hulls = [_hull(shape) for shape, area in zip(shapes, areas, strict=True) if area > 0]
    areas = areas[areas > 0]
    if not hulls:
        raise RotbenchError(f"{dataset.source}: has no objects to measure")
    # A quarter turn only swaps a box's sides, so one quadrant holds every answer.
    distinct, inverse = np.unique(np.round(np.mod(angles.fixed, 90), 6), return_inverse=True)
    turns = np.array([cos_sin(angle) for angle in distinct])
    totals = sum(
        _totals(hulls[start : start + _CHUNK], areas[start : start + _CHUNK], turns)
        for start in range(0, len(hulls), _CHUNK)
    )
    occupancy, iou = np.asarray(totals)[:, inverse] / len(hulls)
    return Occupancy(angles.fixed, occupancy, iou, len(hulls), bool(masked))


def _hull(mask: masks.Mask) -> np.ndarray:
    return cv2.convexHull(masks.boundary_points(mask).astype(np.float32)).reshape(-1, 2)


def _totals(hulls: list[np.ndarray], areas: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Sums of occupancy and of IoU over these objects, as (2, angles, rules)."""
    points = np.concatenate(hulls).astype(float)
    starts = np.cumsum([0, *map(len, hulls[:-1])])
    cos, sin = turns.T[:, :, None]

    def turned(xy: np.ndarray, sign: int) -> np.ndarray:
        x, y = xy[..., 0, None], xy[..., 1, None]
        return np.concatenate([x * cos + sign * y * sin, y * cos - sign * x * sin], axis=-1)

    def boxes(xy: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [np.minimum.reduceat(xy, starts), np.maximum.reduceat(xy, starts)], -1
        )

    def carried(box: np.ndarray, sign: int, rule: str) -> np.ndarray:
        centres = turned((box[..., :2] + box[..., 2:]) / 2, sign)
        halves = turned_sides((box[..., 2:] - box[..., :2]) / 2, cos, sin, rule)
        return np.concatenate([centres - halves, centres + halves], axis=-1)

    upright, tight = boxes(points[:, None]), boxes(turned(points[:, None], 1))
    pairs = [
        (tight, tight),
        (carried(upright, 1, "corners"), tight),
        (carried(upright, 1, "ellipse"), tight),
        (carried(tight, -1, "corners"), upright),
    ]
    occupancy = [(areas[:, None] / box_areas(box)).sum(axis=0) for box, _ in pairs]
    iou = [paired_iou(box, reference).sum(axis=0) for box, reference in pairs]
    return np.transpose([occupancy, iou], (0, 2, 1))
