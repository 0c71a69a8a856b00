"""The gradient at each corner of a level's cells: a direction, of 36, and a strength.

Directions are counter-clockwise from the right. Corners on the border have no strength.
"""

import numpy as np

from rotbench.acf import AXES
from rotbench.acf.channels import FIRST_ORIENTATION, half_turns
from rotbench.system.compiled import inlined, kernel


@kernel
def haar_samples(cells: np.ndarray, padding: int) -> tuple[np.ndarray, np.ndarray]:
    """The paper's samples: Haar wavelets of 8 px on the lightness.

    The cells are already the sums that SURF takes from an integral image.
    """
    rows, columns = cells.shape[0] - 2 * padding, cells.shape[1] - 2 * padding
    directions = np.zeros((rows + 1, columns + 1), np.uint8)
    strengths = np.zeros((rows + 1, columns + 1), np.int32)
    lightness = np.empty((rows, columns), np.float32)
    for row in range(rows):
        line = cells[row + padding, padding:]
        for column in range(columns):
            lightness[row, column] = line[column, 0]
    for row in range(1, rows):
        above, below = lightness[row - 1], lightness[row]
        for x in range(columns - 1):
            rightward = above[x + 1] + below[x + 1] - above[x] - below[x]
            upward = above[x] + above[x + 1] - below[x] - below[x + 1]
            direction = np.int32(half_turns(rightward, upward) * np.float32(AXES) + np.float32(0.5))
            is_opposite = (upward < 0) | ((upward == 0) & (rightward < 0))
            direction += AXES * is_opposite
            directions[row, x + 1] = 0 if direction == 2 * AXES else direction
            strengths[row, x + 1] = np.sqrt(rightward * rightward + upward * upward)
    return directions, strengths


@kernel
def channel_samples(cells: np.ndarray, padding: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean orientation in the same 8 px, from the six orientation channels: unsigned.

    Those have seen colour, are normalised for contrast, and add up the two edges of a thin limb,
    which cancel under a wavelet. Orientations are averaged as vectors at twice their angle.
    """
    rows, columns = cells.shape[0] - 2 * padding, cells.shape[1] - 2 * padding
    directions = np.zeros((rows + 1, columns + 1), np.uint8)
    strengths = np.zeros((rows + 1, columns + 1), np.int32)
    cosines, sines = np.empty((rows, columns), np.float32), np.empty((rows, columns), np.float32)
    for row in range(rows):
        line = cells[row + padding, padding:, FIRST_ORIENTATION:]
        for x in range(columns):
            # Bins that are 90 degrees apart have opposite vectors. The bins turn clockwise.
            at_0 = np.float32(line[x, 0]) - np.float32(line[x, 3])
            at_30 = np.float32(line[x, 1]) - np.float32(line[x, 4])
            at_60 = np.float32(line[x, 2]) - np.float32(line[x, 5])
            cosines[row, x] = at_0 + np.float32(0.5) * (at_30 - at_60)
            sines[row, x] = -(at_30 + at_60)
    for row in range(1, rows):
        for x in range(columns - 1):
            cos = _around_corner(cosines, row, x)
            sin = _around_corner(sines, row, x) * np.float32(np.sqrt(0.75))
            doubled = half_turns(cos, sin) + np.float32((sin < 0) | ((sin == 0) & (cos < 0)))
            direction = np.int32(doubled * np.float32(AXES / 2) + np.float32(0.5))
            directions[row, x + 1] = 0 if direction == AXES else direction
            strengths[row, x + 1] = np.sqrt(cos * cos + sin * sin)
    return directions, strengths


@inlined
def _around_corner(plane: np.ndarray, row: int, x: int) -> np.float32:
    return plane[row - 1, x] + plane[row - 1, x + 1] + plane[row, x] + plane[row, x + 1]
