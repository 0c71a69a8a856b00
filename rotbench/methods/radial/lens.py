"""An overhead camera's geometry, from its picture alone."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from rotbench.geometry.masks import pixel_hull
from rotbench.geometry.rotation import size_of
from rotbench.images import resize, scaled_size
from rotbench.methods.scaled_image import content_outline

_WORKING_SIDE = 256
# Outside its circle a lens gives noise and stray light, not black.
_DARK_LEVEL = 28
# Wider than the strokes of a time stamp.
_SPECK = np.ones((7, 7), np.uint8)
# A lens lights this much of its circle. A patch of light in a dark room has another shape.
_LEAST_FILL = 0.85


@dataclass(frozen=True, eq=False)
class Lens:
    """The point straight below the camera, and the circle about it that holds the picture."""

    centre: tuple[float, float]
    radius: float
    outline: np.ndarray
    """(N, 2): the convex outline of the picture, which the frame may cut from the circle."""

    @classmethod
    def of(cls, pixels: np.ndarray, centre: tuple[float, float] | None = None) -> Self:
        """From the lit circle if there is one, else from the whole picture."""
        outline = _lit_circle(pixels)
        if outline is None:
            outline = content_outline(pixels)
        x, y = centre or cv2.minEnclosingCircle(outline.astype(np.float32))[0]
        radius = np.hypot(*(outline - (x, y)).T).max()
        return cls((x, y), float(radius), outline)


def _lit_circle(pixels: np.ndarray) -> np.ndarray | None:
    """The outline of what is lit, if that is a circle, though the frame may cut it."""
    size = size_of(pixels)
    small = resize(pixels, scaled_size(size, min(1, _WORKING_SIDE / max(size))))
    lit = 255 - cv2.inRange(small, (0, 0, 0), (_DARK_LEVEL,) * 3)
    _, regions, stats, _ = cv2.connectedComponentsWithStats(
        cv2.morphologyEx(lit, cv2.MORPH_OPEN, _SPECK)
    )
    areas = stats[:, cv2.CC_STAT_AREA] * (np.arange(len(stats)) > 0)
    if not areas.any():
        return None
    # Dark furniture can split the room, but a caption in a corner is small.
    hull = pixel_hull((areas >= 0.05 * areas.max())[regions].astype(np.uint8)).astype(np.float32)
    (x, y), radius = cv2.minEnclosingCircle(hull)
    rows, columns = np.indices(small.shape[:2]) + 0.5
    on_circle = np.hypot(columns - x, rows - y) <= radius
    if on_circle.mean() > 0.98 or cv2.contourArea(hull) < _LEAST_FILL * on_circle.sum():
        return None
    return hull * np.divide(size, size_of(small))
