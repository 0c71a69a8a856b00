"""Bilinear resampling of RGB photos, in which angles 90 degrees apart give the same pixels.

Positions are whole numbers of `UNIT`, so a pixel's value does not depend on the order in which the
canvas is walked. One 64-bit read fetches two neighbouring pixels, and blank corners are skipped.
"""

import cv2
import numpy as np

from rotbench.system.compiled import inlined, kernel

_BITS = 32
UNIT = 1 << _BITS


def warp_photo(image: np.ndarray, matrix: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """`matrix` takes a canvas pixel's index to a position among the image's indices, in `UNIT`."""
    width, height = size
    # Black all round. The spare rows take the reads and writes that overlap a pixel's end.
    source = cv2.copyMakeBorder(image, 1, 3, 1, 1, cv2.BORDER_CONSTANT)
    canvas = np.zeros((height + 1, width, 3), np.uint8)
    pairs: np.ndarray = np.ndarray(source.size // 3 - 2, np.uint64, source, strides=(3,))
    pixels: np.ndarray = np.ndarray(width * height, np.uint32, canvas, strides=(3,))
    _warp(pairs, image.shape[1], image.shape[0], matrix, pixels, width)
    return canvas[:height]


@inlined
def _span(start: int, step: int, end: int, count: int) -> tuple[int, int]:
    """The range of i below `count` for which `start + i * step` is from 0 to `end`."""
    if step < 0:
        start, step = end - start, -step
    if step == 0:
        return 0, count * (0 <= start <= end)
    return max(0, -(start // step)), min(count, (end - start) // step + 1)


@inlined
def _fraction(start: int, offset: np.uint32) -> np.float32:
    """Of a position. It needs only the low 32 bits, and twice as many of those fit in a vector."""
    position = np.uint32(np.uint32(start) + offset)
    return np.float32(np.int32(position >> 8)) * np.float32(2.0**-24)


@inlined
def _level(halves: np.ndarray, i: int, byte: int) -> np.float32:
    return np.float32(np.int32(np.uint32(halves[2 * i + byte // 4] >> 8 * (byte % 4)) & 255))


@inlined
def _between(halves: np.ndarray, i: int, channel: int, share: np.float32) -> np.float32:
    left = _level(halves, i, channel)
    return left + share * (_level(halves, i, channel + 3) - left)


@kernel
def _warp(
    pairs: np.ndarray, columns: int, rows: int, matrix: np.ndarray, pixels: np.ndarray, width: int
) -> None:
    above, below = np.empty(width, np.int64), np.empty(width, np.int64)
    upper, lower = above.view(np.uint32), below.view(np.uint32)
    places, line = np.empty(width, np.uint32), np.empty(width, np.uint32)
    dx, dy, stride = matrix[0, 0], matrix[1, 0], columns + 2
    xs, ys = np.arange(width) * dx, np.arange(width) * dy
    low_xs, low_ys = xs.astype(np.uint32), ys.astype(np.uint32)
    for row in range(len(pixels) // width):
        x, y = matrix[0, 1] * row + matrix[0, 2] + UNIT, matrix[1, 1] * row + matrix[1, 2] + UNIT
        across = _span(x, dx, (columns + 1) * UNIT, width)
        down = _span(y, dy, (rows + 1) * UNIT, width)
        first = max(across[0], down[0])
        count, x, y = min(across[1], down[1]) - first, x + first * dx, y + first * dy
        # Separate loops, because those that touch scattered memory cannot be vectorised.
        for i in range(count):
            down_to, along = np.uint32(y + ys[i] >> _BITS), np.uint32(x + xs[i] >> _BITS)
            places[i] = down_to * np.uint32(stride) + along
        for i in range(count):
            above[i], below[i] = pairs[places[i]], pairs[places[i] + np.uint64(stride)]
        for i in range(count):
            right, low, colour = _fraction(x, low_xs[i]), _fraction(y, low_ys[i]), np.int32(0)
            for channel in range(3):
                top = _between(upper, i, channel, right)
                value = top + low * (_between(lower, i, channel, right) - top)
                colour = np.int32(colour | np.int32(value + np.float32(0.5)) << 8 * channel)
            line[i] = colour
        for i in range(count):
            pixels[np.uint64(row * width + first + i)] = line[i]
