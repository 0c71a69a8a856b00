"""Oriented boxes, as (..., 4, 2) arrays of corners in continuous coordinates."""

import cv2
import numpy as np

# Quadrilaterals drawn corner by corner, and rectangles in resized images, are a little skewed.
_MOST_SKEW = np.sin(np.radians(20))
_LEAST_TILT = np.sin(np.radians(0.5))


def box_corners(xyxy: np.ndarray) -> np.ndarray:
    """Upright boxes as oriented ones, clockwise on screen from the top left."""
    return xyxy[..., [[0, 1], [2, 1], [2, 3], [0, 3]]]


def rectangle_corners(centres: np.ndarray, sides: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """From (N, 2) centres and (N, 2) sides, turned by (N,) degrees counter-clockwise."""
    x, y = box_corners(np.hstack([-sides, sides]) / 2).transpose(2, 0, 1)
    cos, sin = np.cos(np.radians(angles))[:, None], np.sin(np.radians(angles))[:, None]
    return centres[:, None] + np.stack([x * cos + y * sin, y * cos - x * sin], axis=-1)


def clockwise(corners: np.ndarray) -> np.ndarray:
    """The same corners in order round their middle, clockwise on screen."""
    offsets = corners - corners.mean(axis=-2, keepdims=True)
    order = np.argsort(np.arctan2(offsets[..., 1], offsets[..., 0]), axis=-1)
    return np.take_along_axis(corners, order[..., None], axis=-2)


def quadrilateral_areas(corners: np.ndarray) -> np.ndarray:
    """Half the cross product of the diagonals."""
    first, second = corners[..., 2, :] - corners[..., 0, :], corners[..., 3, :] - corners[..., 1, :]
    return np.abs(first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]) / 2


def enclosing_corners(points: np.ndarray) -> np.ndarray:
    """The smallest rectangle round (N, 2) points."""
    return cv2.boxPoints(cv2.minAreaRect(points.astype(np.float32))).astype(float)


def is_rectangle(points: np.ndarray) -> bool:
    if len(points) != 4:
        return False
    sides = _side_directions(points)
    return bool((np.abs((sides * np.roll(sides, 1, axis=0)).sum(axis=1)) <= _MOST_SKEW).all())


def is_tilted(corners: np.ndarray) -> bool:
    return bool(np.abs(_side_directions(corners)).min(axis=1).max() > _LEAST_TILT)


def _side_directions(corners: np.ndarray) -> np.ndarray:
    ordered = clockwise(corners)
    sides = np.roll(ordered, -1, axis=0) - ordered
    return sides / np.maximum(np.linalg.norm(sides, axis=1, keepdims=True), 1e-12)
