"""The ten channels of an image, as means over 4 x 4 cells: L, u, v, magnitude, six orientations."""

import cv2
import numpy as np

from rotbench.system.compiled import inlined, kernel

CELL = 4
CHANNELS = 10
MAGNITUDE = 3
FIRST_ORIENTATION = 4
ORIENTATIONS = 6

CONTEXT_CELLS = 2
"""A cell depends on no pixel further away than this: 1 + 1 + 5 pixels of filters."""

# The reference divides Luv by 270. Here it stays in CIE units, so its 0.005 is scaled instead.
MAGNITUDE_FLOOR = 0.005 * 270

_TO_XYZ = np.array(
    [
        [0.412453, 0.357580, 0.180423],
        [0.212671, 0.715160, 0.072169],
        [0.019334, 0.119193, 0.950227],
    ],
    np.float32,
) / np.float32(255)
_WHITE_U, _WHITE_V = np.float32(0.197839), np.float32(0.468342)


def triangle(radius: int) -> np.ndarray:
    weights = radius + 1 - np.abs(np.arange(-radius, radius + 1))
    return (weights / weights.sum()).astype(np.float32)


_SMOOTHING, _SURROUND = triangle(1), triangle(5)


def aggregate_channels(image: np.ndarray) -> np.ndarray:
    """Rows x columns x 10 floats, from an RGB image whose sides are multiples of the cell."""
    luv = to_luv(*(plane.ravel() for plane in cv2.split(image))).reshape(3, *image.shape[:2])
    for plane in luv:
        _blur(plane, _SMOOTHING, plane)
    magnitude, orientation = gradients(luv)
    return _cell_means(luv, magnitude, _blur(magnitude, _SURROUND), orientation)


def _blur(plane: np.ndarray, weights: np.ndarray, output: np.ndarray | None = None) -> np.ndarray:
    return cv2.sepFilter2D(plane, -1, weights, weights, output, borderType=cv2.BORDER_REFLECT)


@kernel
def to_luv(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
    """3 x pixels. OpenCV's `COLOR_LRGB2Luv` gives the same, in as long as all else here takes."""
    single = np.float32
    luv = np.empty((3, len(red)), single)
    for i in range(len(red)):
        r, g, b = single(red[i]), single(green[i]), single(blue[i])
        x = _TO_XYZ[0, 0] * r + _TO_XYZ[0, 1] * g + _TO_XYZ[0, 2] * b
        y = _TO_XYZ[1, 0] * r + _TO_XYZ[1, 1] * g + _TO_XYZ[1, 2] * b
        z = _TO_XYZ[2, 0] * r + _TO_XYZ[2, 1] * g + _TO_XYZ[2, 2] * b
        lightness = single(116) * _cube_root(y) - single(16)
        lightness = lightness if y > single(0.008856) else single(903.3) * y
        scale = single(1) / (x + single(15) * y + single(3) * z + single(1e-20))
        luv[0, i] = lightness
        luv[1, i] = single(13) * lightness * (single(4) * x * scale - _WHITE_U)
        luv[2, i] = single(13) * lightness * (single(9) * y * scale - _WHITE_V)
    return luv


@inlined
def _cube_root(value: np.float32) -> np.float32:
    """One step of Halley's method from the power 5 / 16. Unlike libm's, it vectorises."""
    fourth_root = np.sqrt(np.sqrt(value))
    guess = fourth_root * np.sqrt(np.sqrt(fourth_root))
    cube = guess * guess * guess
    return guess * (cube + value + value) / (cube + cube + value + np.float32(1e-20))


@kernel
def gradients(luv: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The strongest colour's gradient: its magnitude, and its unsigned angle in half turns."""
    _, height, width = luv.shape
    magnitude = np.empty((height, width), np.float32)
    orientation = np.empty((height, width), np.float32)
    across, down = np.empty((3, width), np.float32), np.empty((3, width), np.float32)
    half = np.float32(0.5)
    for y in range(height):
        step = half if 0 < y < height - 1 else np.float32(1)
        for colour in range(3):
            plane = luv[colour]
            line, above, below = plane[y], plane[max(y - 1, 0)], plane[min(y + 1, height - 1)]
            for x in range(width):
                down[colour, x] = (below[x] - above[x]) * step
            for x in range(width - 2):
                across[colour, x + 1] = (line[x + 2] - line[x]) * half
            across[colour, 0], across[colour, -1] = line[1] - line[0], line[-1] - line[-2]
        _strongest_gradient(across, down, magnitude[y], orientation[y])
    return magnitude, orientation


@kernel
def _strongest_gradient(
    across: np.ndarray, down: np.ndarray, magnitude: np.ndarray, orientation: np.ndarray
) -> None:
    for x in range(len(magnitude)):
        dx, dy = across[0, x], down[0, x]
        for colour in range(1, 3):
            other_dx, other_dy = across[colour, x], down[colour, x]
            stronger = other_dx * other_dx + other_dy * other_dy > dx * dx + dy * dy
            dx = other_dx if stronger else dx
            dy = other_dy if stronger else dy
        magnitude[x] = np.sqrt(dx * dx + dy * dy)
        orientation[x] = half_turns(dx, dy)


@inlined
def half_turns(dx: np.float32, dy: np.float32) -> np.float32:
    """`atan2(dy, dx) / pi` modulo 1, within 0.04 degrees. Unlike libm's, it vectorises."""
    run, rise = abs(dx), abs(dy)
    slope = min(run, rise) / (max(run, rise) + np.float32(1e-20))
    square = slope * slope
    angle = slope * (
        np.float32(0.316831) + square * (np.float32(-0.091889) + square * np.float32(0.025252))
    )
    angle = np.float32(0.5) - angle if rise > run else angle
    return np.float32(1) - angle if dx * dy < 0 else angle


@kernel
def _cell_means(
    luv: np.ndarray, magnitude: np.ndarray, surround: np.ndarray, orientation: np.ndarray
) -> np.ndarray:
    """Each pixel's magnitude is divided by its surround's and shared between two orientations."""
    height, width = magnitude.shape
    cells = np.empty((height // CELL, width // CELL, CHANNELS), np.float32)
    # Sums down the pixel columns of a row of cells come first, because they vectorise.
    sums, strength = np.empty((CHANNELS, width), np.float32), np.empty(width, np.float32)
    for row in range(height // CELL):
        sums[:] = 0
        for y in range(row * CELL, (row + 1) * CELL):
            for colour in range(3):
                for x in range(width):
                    sums[colour, x] += luv[colour, y, x]
            for x in range(width):
                strength[x] = magnitude[y, x] / (surround[y, x] + np.float32(MAGNITUDE_FLOOR))
                sums[MAGNITUDE, x] += strength[x]
            for index in range(ORIENTATIONS):
                centre = np.float32(index)
                _add_share(strength, orientation[y], centre, sums[FIRST_ORIENTATION + index])
        for column in range(width // CELL):
            for channel in range(CHANNELS):
                total = np.float32(0)
                for x in range(CELL):
                    total += sums[channel, np.uintp(column * CELL + x)]
                cells[row, column, channel] = total / np.float32(CELL * CELL)
    return cells


@kernel
def _add_share(
    strength: np.ndarray, orientation: np.ndarray, centre: np.float32, sums: np.ndarray
) -> None:
    bins = np.float32(ORIENTATIONS)
    for x in range(len(sums)):
        distance = abs(orientation[x] * bins - centre)
        sums[x] += strength[x] * max(np.float32(1) - min(distance, bins - distance), np.float32(0))
