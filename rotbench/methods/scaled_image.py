"""An image and its turns, each on the tightest canvas that its pixels allow."""

from functools import cached_property

import cv2
import numpy as np

from rotbench.geometry import Rotation, normalise
from rotbench.geometry.boxes import outline
from rotbench.geometry.masks import pixel_hull
from rotbench.geometry.rotation import quarter_turn, size_of
from rotbench.images import resize, scaled_size

# JPEG moves a flat black by a level or two, and a night scene is seldom this dark throughout.
_BLANK_LEVEL = 3
# A turned photo fills more of its canvas than this. Anything less is a dark scene, kept whole.
_LEAST_CONTENT = 0.25


def content_outline(image: np.ndarray) -> np.ndarray:
    """The convex outline of what is not blank border, found from the pixels alone."""
    width, height = size_of(image)
    hull = pixel_hull(255 - cv2.inRange(image, (0, 0, 0), (_BLANK_LEVEL,) * 3))
    if len(hull) and cv2.contourArea(hull.astype(np.float32)) >= _LEAST_CONTENT * width * height:
        return hull
    return outline(np.array([0.0, 0, width, height]), "corners")


class ScaledImage:
    """An image at the detector's scale. Views 90 degrees apart are exact turns of each other."""

    def __init__(self, image: np.ndarray, scale: float = 1.0, antialias: bool = True) -> None:
        self.original_size = size_of(image)
        self.pixels = resize(image, scaled_size(self.original_size, scale), antialias)
        self.size = size_of(self.pixels)
        self._rotations: dict[float, Rotation] = {}
        self._last: tuple[float, np.ndarray] = 0.0, self.pixels

    @cached_property
    def outline(self) -> np.ndarray:
        return content_outline(self.pixels)

    def rotation(self, angle: float) -> Rotation:
        """From the image to its view. A quarter turn is never trimmed: it is the image itself."""
        if angle not in self._rotations:
            self._rotations[angle] = (
                Rotation.around(angle, self.size, self.outline)
                if angle % 90
                else Rotation.of(angle, self.size)
            )
        return self._rotations[angle]

    def pixels_at(self, angle: float) -> np.ndarray:
        # Threads share the image, so the last resampling is read only once.
        rest, last = normalise(angle % 90), self._last
        if not rest:
            last = rest, self.pixels
        elif last[0] != rest:
            last = self._last = rest, self.rotation(rest).image(self.pixels)
        return quarter_turn(last[1], int(angle // 90))
