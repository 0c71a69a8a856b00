"""The approximated pyramid: channels are computed once an octave and resampled in between."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from rotbench.acf.channels import CELL, CHANNELS, CONTEXT_CELLS, MAGNITUDE, aggregate_channels
from rotbench.geometry import Size
from rotbench.geometry.rotation import size_of
from rotbench.system.compiled import kernel
from rotbench.system.threads import in_threads

SCALES_PER_OCTAVE = 8
GRADIENT_LAMBDA = 0.116

# Cells are stored as bytes, `gain * value + offset`: these are the 256 bins of the boosting too.
BYTE_GAINS = np.array([2.55, 2, 2, 128] + [192] * 6)
BYTE_OFFSETS = np.array([0, 112, 128, 0] + [0] * 6, np.float32)

_BAND_ROWS = 32


@dataclass(frozen=True)
class Level:
    """One scale. Windows are centred on the corners of its cells, from (0, 0) to `size`."""

    cells: np.ndarray
    """Rows x columns x 10 bytes, with `padding` more cells on every side."""
    padding: int
    image_size: Size

    @property
    def size(self) -> Size:
        columns, rows = size_of(self.cells)
        return columns - 2 * self.padding, rows - 2 * self.padding

    @property
    def cell_sides(self) -> tuple[float, float]:
        """The width and height of a cell, in the image's pixels."""
        columns, rows = self.size
        return self.image_size[0] / columns, self.image_size[1] / rows


def build_pyramid(image: np.ndarray, smallest: tuple[float, float], padding: int) -> list[Level]:
    """Every scale, largest first, at which an object with these sides fits at some angle."""
    width, height = size = size_of(image)
    room = min(min(size) / max(min(smallest), CELL), math.hypot(*size) / max(smallest))
    steps = range(math.floor(math.log2(room) * SCALES_PER_OCTAVE) + 1 if room >= 1 else 0)
    octaves = [(step + SCALES_PER_OCTAVE // 2 - 1) // SCALES_PER_OCTAVE for step in steps]

    def grid(scale: float) -> Size:
        return max(1, round(width * scale / CELL)), max(1, round(height * scale / CELL))

    images = []
    for octave in sorted(set(octaves)):
        image = resized_to_cells(image, grid(2**-octave))
        images.append(image)
    real = _channels_in_bands(images)

    def level(step: int) -> Level:
        cells = resampled(real[octaves[step]], grid(2 ** (-step / SCALES_PER_OCTAVE)), padding)
        return Level(cells, padding, size)

    return in_threads(level, steps)


def resized_to_cells(image: np.ndarray, grid: Size) -> np.ndarray:
    width, height = grid[0] * CELL, grid[1] * CELL
    # Up to a halving, bilinear reads every pixel, and is several times as fast as the area rule.
    method = cv2.INTER_AREA if image.shape[1] > 2.1 * width else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=method)


def resampled(real: np.ndarray, grid: Size, padding: int = 0) -> np.ndarray:
    """The bytes that stand for the same image on another grid of cells, by the power law."""
    ratio = math.sqrt(math.prod(grid) / math.prod(size_of(real)))
    gains = BYTE_GAINS.astype(np.float32)
    gains[MAGNITUDE:] *= ratio**-GRADIENT_LAMBDA
    cells = real if grid == size_of(real) else cv2.resize(real, grid)
    return smoothed_bytes(cells, gains, BYTE_OFFSETS, padding)


def _channels_in_bands(images: list[np.ndarray]) -> list[np.ndarray]:
    """Bands of rows stay in the cache, and share a large image between threads."""
    outputs = [
        np.empty((image.shape[0] // CELL, image.shape[1] // CELL, CHANNELS), np.float32)
        for image in images
    ]

    def fill(band: tuple[np.ndarray, np.ndarray, int]) -> None:
        image, output, top = band
        first = max(top - CONTEXT_CELLS, 0)
        cells = aggregate_channels(image[first * CELL : (top + _BAND_ROWS + CONTEXT_CELLS) * CELL])
        output[top : top + _BAND_ROWS] = cells[top - first :][:_BAND_ROWS]

    pairs = zip(images, outputs, strict=True)
    in_threads(fill, [(*pair, top) for pair in pairs for top in range(0, len(pair[1]), _BAND_ROWS)])
    return outputs


@kernel
def smoothed_bytes(
    cells: np.ndarray, gains: np.ndarray, offsets: np.ndarray, padding: int
) -> np.ndarray:
    """Smooth by [1 2 1] / 4, scale to bytes and repeat the border, all in one pass."""
    rows, columns, _ = cells.shape
    length, margin = columns * CHANNELS, padding * CHANNELS
    lines = cells.reshape(rows, length)
    line_gains, line_offsets = np.empty(length, np.float32), np.empty(length, np.float32)
    for i in range(length):
        line_gains[i], line_offsets[i] = gains[i % CHANNELS] / 16, offsets[i % CHANNELS] + 0.5
    output = np.empty((rows + 2 * padding, length + 2 * margin), np.uint8)
    sums = np.empty(length + 2 * CHANNELS, np.float32)
    for y in range(rows):
        above, line, below = lines[max(y - 1, 0)], lines[y], lines[min(y + 1, rows - 1)]
        for i in range(length):
            sums[i + CHANNELS] = above[i] + below[i] + line[i] + line[i]
        _repeat_ends(sums, CHANNELS)
        inner = output[y + padding, margin:]
        for i in range(length):
            total = sums[i] + sums[i + 2 * CHANNELS] + np.float32(2) * sums[i + CHANNELS]
            value = total * line_gains[i] + line_offsets[i]
            inner[i] = np.int32(min(max(value, np.float32(0)), np.float32(255)))
        _repeat_ends(output[y + padding], margin)
    for y in range(padding):
        for target, source in ((y, padding), (rows + padding + y, rows + padding - 1)):
            copy, original = output[target], output[source]
            for i in range(len(copy)):
                copy[i] = original[i]
    return output.reshape(rows + 2 * padding, columns + 2 * padding, CHANNELS)


@kernel
def _repeat_ends(line: np.ndarray, margin: int) -> None:
    for i in range(margin):
        line[margin - 1 - i] = line[margin - 1 - i + CHANNELS]
        line[len(line) - margin + i] = line[len(line) - margin + i - CHANNELS]
