"""The rotation map: at each window's centre, the axis along which an object would lie."""

import math
from collections.abc import Sequence

import numpy as np

from rotbench.acf import ANGLES, AXES
from rotbench.acf.channels import CELL
from rotbench.acf.gradient_samples import channel_samples, haar_samples
from rotbench.acf.pyramid import Level
from rotbench.acf.window import Window, inside_turned_box
from rotbench.geometry import Size
from rotbench.system.compiled import kernel
from rotbench.system.threads import in_threads


def filter_masks(window: Window, *, haar: bool = False) -> np.ndarray:
    """For each axis, the points of the 4 px grid that the turned filter covers.

    On a pedestrian the paper's has 5 x 19 samples. The default, 9 x 15, takes in the outline.
    """
    short_share, long_share = (0.6, 0.76) if haar else (1.0, 0.6)
    sides = np.array(window.sides)
    lengths = np.minimum(sides, sides.max() * long_share)
    lengths[sides.argmin()] = min(sides.min() * short_share, lengths.max())
    samples = lengths / CELL // 2 * 2 + 1
    radius = math.ceil(math.hypot(*samples) / 2)
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    return np.stack([inside_turned_box(x, y, samples, angle) for angle in ANGLES[:AXES]])


class RotationMapper:
    """18 oriented filters. Each sums the samples under it whose gradient suits its own angle.

    `gradient_axis` is that of the dominant gradient on an upright object. A sample is scattered
    once, and only to where its filter's columns start and stop: a running sum fills in the rest.
    """

    def __init__(self, window: Window, gradient_axis: int, *, haar: bool = False) -> None:
        masks = filter_masks(window, haar=haar)
        side = masks.shape[1]
        starts, stops = np.zeros((2, AXES, side, 2), np.int64)
        counts = masks.any(axis=1).sum(axis=1)
        for axis, mask in enumerate(masks):
            steps = np.diff(mask.astype(int), axis=0, prepend=0, append=0)
            starts[axis, : counts[axis]] = np.argwhere(steps > 0)
            stops[axis, : counts[axis]] = np.argwhere(steps < 0)
        self._filters = starts, stops, counts, side // 2, gradient_axis
        self._sample = haar_samples if haar else channel_samples

    def map(self, level: Level) -> np.ndarray:
        """The strongest axis at each corner of the level's cells."""
        return _strongest_axes(*self._sample(level.cells, level.padding), *self._filters)

    def maps(self, pyramid: Sequence[Level], reuse: int) -> list[np.ndarray]:
        """A map for each level. Of every `reuse` levels, the middle one lends its map to all."""

        def group_maps(first: int) -> list[np.ndarray]:
            group = pyramid[first : first + reuse]
            axes = self.map(group[len(group) // 2])
            return [stretched(axes, level.size) for level in group]

        groups = in_threads(group_maps, range(0, len(pyramid), reuse))
        return [axes for group in groups for axes in group]


def orientation_response(window: Window, patches: np.ndarray) -> np.ndarray:
    """The mean share of the Haar samples' strength in each of 36 directions, on square patches."""
    mask = filter_masks(window)[0]
    rows, columns = (np.argwhere(mask) - len(mask) // 2 + patches.shape[1] // 2).T
    response = np.zeros(len(ANGLES))
    for cells in patches:
        directions, strengths = (plane[rows, columns] for plane in haar_samples(cells, 0))
        response += np.bincount(directions, strengths, len(ANGLES)) / max(strengths.sum(), 1)
    return response / len(patches)


@kernel
def _strongest_axes(
    directions: np.ndarray,
    strengths: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    counts: np.ndarray,
    radius: int,
    gradient_axis: int,
) -> np.ndarray:
    rows, columns = strengths.shape
    height, width = rows + 2 * radius + 1, columns + 2 * radius
    changes = np.zeros((height, AXES, width), np.int32)
    flat, stride = changes.ravel(), AXES * width
    first, last = (starts[..., 0] * stride + starts[..., 1], stops[..., 0] * stride + stops[..., 1])
    for row in range(rows):
        for column in range(columns):
            strength = strengths[row, column]
            suited = np.uintp((directions[row, column] + AXES - gradient_axis) % AXES)
            place = row * stride + np.intp(suited) * width + column
            for run in range(counts[suited]):
                flat[np.uintp(place + first[suited, run])] += strength
                flat[np.uintp(place + last[suited, run])] -= strength

    axes = np.zeros((rows, columns), np.uint8)
    responses, best = np.zeros((AXES, columns), np.int32), np.empty(columns, np.int32)
    for row in range(-radius, rows):
        for axis in range(AXES):
            response, change = responses[axis], changes[row + radius, axis, radius:]
            for x in range(columns):
                response[x] += change[x]
        if row >= 0:
            _pick_axes(responses, best, axes[row])
    return axes


@kernel
def _pick_axes(responses: np.ndarray, best: np.ndarray, axes: np.ndarray) -> None:
    """An axis is judged with its neighbours, by [1 2 3 2 1], since one bin alone is noisy."""
    best[:] = -1
    for axis in range(AXES):
        own, near, far = responses[axis], responses[axis - 1], responses[axis - 2]
        other_near, other_far = responses[(axis + 1) % AXES], responses[(axis + 2) % AXES]
        for x in range(len(axes)):
            total = np.int32(3 * own[x] + 2 * (near[x] + other_near[x]) + far[x] + other_far[x])
            axes[x] = axis if total > best[x] else axes[x]
            best[x] = max(total, best[x])


@kernel
def stretched(axes: np.ndarray, size: Size) -> np.ndarray:
    """The map for a level of another size: each corner takes the nearest place in the image."""
    columns, rows = size
    nearest = (np.arange(columns + 1) * (axes.shape[1] - 1) / columns + 0.5).astype(np.uintp)
    output = np.empty((rows + 1, columns + 1), np.uint8)
    for row in range(rows + 1):
        source = axes[int(row * (axes.shape[0] - 1) / rows + 0.5)]
        for column in range(columns + 1):
            output[row, column] = source[nearest[column]]
    return output
