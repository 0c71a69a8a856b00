"""Axis-aligned boxes, as rows of `xyxy` in continuous coordinates."""

from typing import Any

import numpy as np

BOX_RULES = ("auto", "mask", "ellipse", "corners")

_CORNERS = np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
_TURNS = np.linspace(0, 2 * np.pi, 256, endpoint=False)
_CIRCLE = np.stack([np.cos(_TURNS), np.sin(_TURNS)], axis=1)


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """IoU of boxes that broadcast against each other."""
    width = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    shared = width.clip(0) * height.clip(0)
    return shared / np.maximum(box_areas(first) + box_areas(second) - shared, 1e-12)


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The matrix of IoU between two lists of boxes."""
    return paired_iou(first[:, None], second[None])


def clip_boxes(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.minimum(np.maximum(boxes, 0), size * 2)


def bounds(points: np.ndarray) -> np.ndarray:
    """The smallest box that holds each set of (..., N, 2) points."""
    return np.concatenate([points.min(axis=-2), points.max(axis=-2)], axis=-1)


def centres_to_xyxy(boxes: np.ndarray) -> np.ndarray:
    """From (N, 4) rows of centre and size."""
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def turned_sides(sides: np.ndarray, cos: Any, sin: Any, rule: str) -> np.ndarray:
    """Width and height of the bounds of a turned box (`corners`) or of its inscribed ellipse."""
    join = np.add if rule == "corners" else np.hypot
    return join(sides * abs(cos), sides[..., ::-1] * abs(sin))


def outline(box: np.ndarray, rule: str) -> np.ndarray:
    """The polygon that a box stands for under the `corners` or the `ellipse` rule."""
    unit = _CORNERS if rule == "corners" else _CIRCLE
    return (box[:2] + box[2:]) / 2 + unit * (box[2:] - box[:2]) / 2


def nms(boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, threshold: float) -> np.ndarray:
    """Indices that survive greedy suppression within each group, best first."""
    order = np.argsort(-scores, kind="stable")
    alive = np.ones(len(order), bool)
    for group in np.unique(groups):
        members = order[groups[order] == group]
        overlaps = box_iou(boxes[members], boxes[members]) > threshold
        for rank, member in enumerate(members):
            if alive[member]:
                alive[members[rank + 1 :]] &= ~overlaps[rank, rank + 1 :]
    return order[alive[order]]
