"""The soft cascade: forests slide over a pyramid, and give up on a window once its sum is low."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from rotbench.acf import ANGLE_STEP, AXES
from rotbench.acf.channels import CELL, CHANNELS
from rotbench.acf.forest import Forest
from rotbench.acf.pyramid import Level
from rotbench.acf.window import Window
from rotbench.system.compiled import kernel
from rotbench.system.threads import in_threads

REJECT_AT = -1.0
BONUS = 0.005
"""Added to every vote. The reference raises it to 0.015 in use: far slower, and no better."""

_BAND_WINDOWS = 8192


class Cascade(NamedTuple):
    """Forests of one length, stacked for the kernel."""

    angles: np.ndarray
    insets: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    votes: np.ndarray
    bonus: float
    padding: int
    """The cells that a level needs round it for every window to stay inside."""

    @classmethod
    def of(cls, window: Window, forests: Mapping[int, Forest], bonus: float = BONUS) -> Self:
        insets = np.stack([window.inset(angle) for angle in forests])
        features = np.stack([forest.features for forest in forests.values()])
        reaches = np.maximum(features + 1, -features).max(axis=(1, 2))[:, [1, 0]]
        return cls(
            np.array(list(forests)),
            insets,
            features,
            np.stack([forest.thresholds for forest in forests.values()]),
            np.stack([forest.votes for forest in forests.values()]) + np.float32(bonus),
            bonus,
            max(0, int((reaches - insets).max())),
        )


class Hits(NamedTuple):
    """Windows on a pyramid, each at a corner of its level's cells."""

    levels: np.ndarray
    corners: np.ndarray
    """Rows of (column, row)."""
    angles: np.ndarray
    margins: np.ndarray
    """The sum of the votes, without the bonus."""

    def placed(self, pyramid: Sequence[Level]) -> np.ndarray:
        """Rows of (x, y, scale, angle, margin), in the image's pixels."""
        cell_sides = np.array([level.cell_sides for level in pyramid]).reshape(-1, 2)
        scales = np.sqrt(cell_sides.prod(axis=1)) / CELL
        centres = self.corners * cell_sides[self.levels]
        return np.column_stack([centres, scales[self.levels], self.angles, self.margins])


def scan(
    cascade: Cascade, pyramid: Sequence[Level], maps: Sequence[np.ndarray] | None = None
) -> Hits:
    """The windows that pass. Given rotation maps, only six forests are tried at each place."""
    bands = []
    for index, level in enumerate(pyramid):
        columns, rows = level.size
        step = _BAND_WINDOWS // columns + 1
        bands += [(index, top, top + step) for top in range(0, rows + 1, step)]

    stacks = cascade.angles, cascade.insets, cascade.features, cascade.thresholds, cascade.votes

    def scan_band(band: tuple[int, int, int]) -> np.ndarray:
        index, top, bottom = band
        level, axes = pyramid[index], None if maps is None else maps[index]
        return _scan_band(level.cells, level.padding, top, bottom, axes, *stacks)

    parts = in_threads(scan_band, bands)
    levels = np.repeat([band[0] for band in bands], [len(part) for part in parts]).astype(int)
    found = np.concatenate([np.empty((0, 4)), *parts])
    margins = found[:, 3] - cascade.bonus * cascade.votes.shape[1]
    return Hits(levels, found[:, :2].astype(int), found[:, 2], margins)


@kernel
def _scan_band(
    cells: np.ndarray,
    padding: int,
    top: int,
    bottom: int,
    axes: np.ndarray | None,
    angles: np.ndarray,
    insets: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    votes: np.ndarray,
) -> np.ndarray:
    """Rows of (column, row, angle, sum) for the windows that pass, centred in these rows."""
    rows, columns = cells.shape[0] - 2 * padding, cells.shape[1] - 2 * padding
    stride = cells.shape[1] * CHANNELS
    places = np.empty((bottom - top) * (columns + 1), np.uint32)
    sums = np.empty(len(places), np.float32)
    is_near = np.empty(AXES, np.uint8)
    found: list[float] = []
    for model, angle in enumerate(angles):
        for axis in range(AXES):
            is_near[axis] = (angle // ANGLE_STEP - axis + 1) % AXES <= 2
        left, upper = insets[model]
        count = 0
        for row in range(max(top, upper), min(bottom, rows - upper + 1)):
            start = (row + padding) * stride + (left + padding) * CHANNELS
            for step in range(columns - 2 * left + 1):
                places[np.uintp(count)] = start + step * CHANNELS
                count += 1 if axes is None else is_near[axes[row, np.uintp(left + step)]]
        trees = features[model], thresholds[model], votes[model]
        for i in range(_run_trees(cells.ravel(), stride, places, sums, count, *trees)):
            row, column = divmod(np.int64(places[i]) // CHANNELS, cells.shape[1])
            for number in (column - padding, row - padding, angle):
                found.append(float(number))
            found.append(sums[i])
    return np.array(found).reshape(-1, 4)


@kernel
def _run_trees(
    cells: np.ndarray,
    stride: int,
    places: np.ndarray,
    sums: np.ndarray,
    count: int,
    features: np.ndarray,
    thresholds: np.ndarray,
    votes: np.ndarray,
) -> int:
    """Move the survivors of the first `count` places to the front, and say how many they are.

    One tree runs over all windows before the next, so the loop has no branch to mispredict.
    Unsigned indices spare numba's check for negative ones.
    """
    sums[:count] = 0
    for tree in range(len(votes)):
        if count == 0:
            break
        root, low, high = (
            _offset(features, tree, 0, stride),
            _offset(features, tree, 1, stride),
            _offset(features, tree, 2, stride),
        )
        root_limit, low_limit = thresholds[tree, 0], thresholds[tree, 1]
        high_limit = thresholds[tree, 2]
        kept = 0
        for i in range(count):
            place = places[i]
            goes_high = cells[place + root] > root_limit
            second = (goes_high & (cells[place + high] > high_limit)) | (
                ~goes_high & (cells[place + low] > low_limit)
            )
            total = sums[i] + votes[tree, np.uintp(2 * goes_high + second)]
            places[np.uintp(kept)], sums[np.uintp(kept)] = place, total
            kept += total > np.float32(REJECT_AT)
        count = kept
    return count


@kernel
def _offset(features: np.ndarray, tree: int, node: int, stride: int) -> np.uintp:
    row, column, channel = features[tree, node, 0], features[tree, node, 1], features[tree, node, 2]
    return np.uintp(row * stride + column * CHANNELS + channel)
