"""One immutable rotation for images, points, boxes, polygons and masks."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np

from rotbench.errors import RotbenchError
from rotbench.geometry import masks
from rotbench.geometry.angles import cos_sin, is_angle, normalise
from rotbench.geometry.boxes import bounds, turned_sides

Size = tuple[int, int]
"""Width and height, in pixels."""

CANVASES = ("expand", "crop", "disc")

_QUARTER_TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


def size_of(image: Any) -> Size:
    return image.shape[1], image.shape[0]


def quarter_turn(image: np.ndarray, quarters: int) -> np.ndarray:
    """`np.rot90`, contiguous and several times as fast."""
    return cv2.rotate(image, _QUARTER_TURNS[quarters % 4]) if quarters % 4 else image


def _linear(angle: float) -> np.ndarray:
    cos, sin = cos_sin(angle)
    return np.array([[cos, sin], [-sin, cos]])


def _pixels(length: float) -> int:
    """How many it takes to hold this length, but for an error of rounding."""
    return math.ceil(length - 1e-6)


@dataclass(frozen=True)
class Rotation:
    """A counter-clockwise turn that takes `source_centre` to `centre` on a canvas of `size`."""

    angle: float
    source_size: Size
    size: Size
    source_centre: tuple[float, float]
    centre: tuple[float, float]
    canvas: str = "expand"

    @classmethod
    def of(cls, angle: float, size: Size, canvas: str = "expand") -> Self:
        """The rotation of an image of `size` (width, height) onto one of the three canvases."""
        if not is_angle(angle):
            raise RotbenchError(f"angle: expected finite degrees, got {angle!r:.40}")
        if np.shape(size) != (2,) or np.asarray(size).dtype.kind not in "iu" or min(size) < 1:
            raise RotbenchError(f"size: expected a width and a height in pixels, got {size!r:.40}")
        size = width, height = int(size[0]), int(size[1])
        angle = normalise(angle)
        if canvas == "expand":
            cos, sin = map(abs, cos_sin(angle))
            across, down = _pixels(width * cos + height * sin), _pixels(width * sin + height * cos)
            return cls(angle, size, (across, down), (width / 2, height / 2), (across / 2, down / 2))
        if canvas == "disc":
            side = min(size)
            middle = ((width - side) // 2 + side / 2, (height - side) // 2 + side / 2)
            return cls(angle, size, (side, side), middle, (side / 2, side / 2), canvas)
        if canvas == "crop":
            # Sides of unlike parity would put a quarter turn between two pixels, and blur it.
            nudge = (width - height) % 2 / 2 if angle % 180 == 90 else 0
            centre = (width / 2 - nudge, height / 2 - nudge)
            return cls(angle, size, size, (width / 2, height / 2), centre, canvas)
        raise RotbenchError(f"canvas: expected one of {', '.join(CANVASES)}, got {canvas!r}")

    @classmethod
    def around(cls, angle: float, size: Size, points: np.ndarray) -> Self:
        """The rotation onto the smallest canvas that holds these points of the image."""
        angle = normalise(angle)
        linear = _linear(angle)
        left, top, right, bottom = bounds(points @ linear.T)
        width, height = _pixels(right - left), _pixels(bottom - top)
        x, y = np.round(np.array([left + right, top + bottom]) / 2 @ linear, 6).tolist()
        return cls(angle, size, (width, height), (x, y), (width / 2, height / 2))

    @property
    def inverse(self) -> Rotation:
        """The rotation from the canvas back to the source image."""
        return Rotation(
            normalise(-self.angle), self.size, self.source_size, self.centre, self.source_centre
        )

    @cached_property
    def matrix(self) -> np.ndarray:
        """The 2 x 3 affine map, in continuous coordinates."""
        (cos, sin), (x, y), (to_x, to_y) = cos_sin(self.angle), self.source_centre, self.centre
        return np.array(
            [[cos, sin, to_x - (cos * x + sin * y)], [-sin, cos, to_y - (cos * y - sin * x)]]
        )

    def points(self, points: np.ndarray) -> np.ndarray:
        """(..., 2) points of the source, as x and y in pixels, on the canvas."""
        return np.asarray(points) @ self.matrix[:, :2].T + self.matrix[:, 2]

    def polygons(self, polygons: masks.Polygons) -> masks.Polygons:
        """Each (N, 2) polygon on the canvas, unclipped."""
        return [self.points(polygon) for polygon in polygons]

    def boxes(self, boxes: np.ndarray, rule: str = "corners") -> np.ndarray:
        """(N, 4) `xyxy` bounds of each turned box (`corners`) or its inscribed `ellipse`."""
        if rule not in ("corners", "ellipse"):
            raise RotbenchError(f"box rule: expected corners or ellipse, got {rule!r}")
        boxes = np.asarray(boxes, float).reshape(-1, 4)
        centres = self.points((boxes[:, :2] + boxes[:, 2:]) / 2)
        halves = turned_sides((boxes[:, 2:] - boxes[:, :2]) / 2, *cos_sin(self.angle), rule)
        return np.concatenate([centres - halves, centres + halves], axis=1)

    def rle(self, rle: masks.Rle) -> masks.Rle:
        """A COCO run-length mask of the source, as one of the canvas."""
        # Runs go down the columns, and OpenCV transposes several times as fast as numpy.
        pixels = cv2.transpose(masks.decode(rle, self.source_size).T * np.uint8(255))
        return masks.encode((cv2.transpose(self.image(pixels)) > 127).view(np.uint8).T)

    def image(self, image: np.ndarray) -> np.ndarray:
        """The turned image, black outside the source. Quarter turns copy pixels exactly."""
        if not isinstance(image, np.ndarray) or image.ndim not in (2, 3):
            raise RotbenchError("expected an image as a numpy array of (H, W) or (H, W, channels)")
        if size_of(image) != self.source_size:
            raise RotbenchError(f"expected an image of {self.source_size}, got {size_of(image)}")
        quarters, rest = divmod(self.angle, 90)
        width, height = self.size
        if quarters and self.centre == (width / 2, height / 2) and self.canvas != "crop":
            # Going through the first quadrant makes angle + 90 the exact quarter turn of angle.
            size = (height, width) if quarters % 2 else self.size
            centre = (size[0] / 2, size[1] / 2)
            first = Rotation(normalise(rest), self.source_size, size, self.source_centre, centre)
            turned = first._warp(image, int(quarters))
        else:
            turned = self._warp(image, 0)
        if self.canvas == "disc":
            offsets = (np.arange(width) + 0.5 - width / 2) ** 2
            inside = offsets[:, None] + offsets <= (width / 2) ** 2
            return cv2.copyTo(turned, inside.view(np.uint8))
        return turned

    def _warp(self, image: np.ndarray, quarters: int) -> np.ndarray:
        """The image on this canvas, and then so many quarter turns on."""
        if self.angle == 0 and self.size == self.source_size and self.centre == self.source_centre:
            return quarter_turn(image, quarters)
        # From a canvas pixel's index to the source's: a pixel's centre is half a pixel past it.
        rows = [[a, b, (a + b) / 2 + shift - 0.5] for a, b, shift in self.inverse.matrix.tolist()]
        if image.dtype != np.uint8 or image.shape[2:] != (3,):
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            warped = cv2.warpAffine(image, np.array(rows), self.size, flags=flags)
            return quarter_turn(warped, quarters)
        # Imported here, so that the commands that read no pixels do not wait for numba.
        from rotbench.geometry.warp import UNIT, warp_photo

        fixed, (width, height) = [[round(value * UNIT) for value in row] for row in rows], self.size
        for _ in range(quarters):
            fixed = [[b, -a, a * (width - 1) + shift] for a, b, shift in fixed]
            width, height = height, width
        return warp_photo(image, np.array(fixed), (width, height))
