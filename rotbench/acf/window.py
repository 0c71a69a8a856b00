"""The shape of the sliding window, and the cells that it covers at each angle."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from rotbench.acf.channels import CELL, CHANNELS
from rotbench.geometry.angles import cos_sin
from rotbench.geometry.boxes import turned_sides

LONGEST_SIDE = 100
SHORTEST_SIDE = 2 * CELL
_SHORTEST_LONG_SIDE = 24
_MARGIN = 0.14


@dataclass(frozen=True)
class Window:
    """The upright object's sides in pixels, at the smallest scale that is detected."""

    width: int
    height: int

    @classmethod
    def fitting(cls, boxes: np.ndarray) -> Self:
        """The boxes' median shape, small enough for nine in ten of them."""
        sides = boxes[:, 2:] - boxes[:, :2]
        aspect = np.median(sides[:, 0] / sides[:, 1])
        small = np.percentile(sides[:, 1 if aspect <= 1 else 0], 10)
        long_side = np.clip(small, _SHORTEST_LONG_SIDE, LONGEST_SIDE)
        shape = long_side * np.array([aspect, 1]) / max(aspect, 1)
        return cls(*(max(round(side), SHORTEST_SIDE) for side in shape))

    @property
    def sides(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def padded_sides(self) -> np.ndarray:
        """With the margin of context, in an even number of cells."""
        sides = np.array(self.sides) + round(2 * _MARGIN * max(self.sides))
        return np.ceil(sides / (2 * CELL)) * 2 * CELL

    @property
    def reach(self) -> int:
        """How many cells the padded window extends from its centre, at any angle."""
        return math.ceil(math.hypot(*self.padded_sides) / 2 / CELL)

    def scale_of(self, box: np.ndarray) -> float:
        """How much larger than the window an object is, along the window's long side."""
        axis = int(self.height >= self.width)
        return (box[2 + axis] - box[axis]) / self.sides[axis]

    def inset(self, angle: float) -> np.ndarray:
        """The columns and rows from the centre to the image's border when the object touches it."""
        sides = turned_sides(np.array(self.sides), *cos_sin(angle), "ellipse")
        return (sides / 2 // CELL).astype(np.int64)

    def rectangles(self, placed: np.ndarray) -> np.ndarray:
        """Rows of (x, y, width, height, angle) from rows that begin (x, y, scale, angle)."""
        return np.column_stack([placed[:, :2], placed[:, 2:3] * self.sides, placed[:, 3]])

    def features(self, angle: float) -> np.ndarray:
        """Rows of (row, column, channel) for the cells in the turned window, from its centre.

        Leaving out the corners of its bounds keeps background clutter from the slanted models.
        """
        steps = np.arange(-self.reach, self.reach)
        grid = np.stack(np.meshgrid(steps, steps, range(CHANNELS), indexing="ij"), axis=-1)
        y, x = (grid[..., 0] + 0.5) * CELL, (grid[..., 1] + 0.5) * CELL
        return grid[inside_turned_box(x, y, self.padded_sides, angle)].astype(np.int16)


def inside_turned_box(x: np.ndarray, y: np.ndarray, sides: np.ndarray, angle: float) -> np.ndarray:
    """Which points lie in a box that is centred on the origin and turned by `angle`."""
    cos, sin = cos_sin(angle)
    return (abs(x * cos - y * sin) <= sides[0] / 2) & (abs(x * sin + y * cos) <= sides[1] / 2)
