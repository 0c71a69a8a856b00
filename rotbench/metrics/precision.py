"""The inner loop of average precision, for many resamples of the images at once.

The loops over draws are innermost, so that they vectorise.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from rotbench.metrics.kernels import AT_EVERY_THRESHOLD, THRESHOLDS
from rotbench.system.compiled import inlined, kernel

_LEVELS = len(THRESHOLDS)
# The running counts: of hits at each threshold, of the ignored at each, and of all detections.
_IGNORED, _ALL = _LEVELS, 2 * _LEVELS


@kernel
def count_objects(
    images: np.ndarray, labels: np.ndarray, classes: int, weights: np.ndarray
) -> np.ndarray:
    """Each class's objects as (classes, draws), for image counts of (images, draws)."""
    totals = np.zeros((classes, weights.shape[1]), np.int32)
    for item in range(len(images)):
        label, image = labels[item], images[item]
        for draw in range(weights.shape[1]):
            totals[label, draw] += weights[image, draw]
    return totals


@inlined
def _counts_joined(hits: int, ignored: int) -> Any:
    """A bit for each running count that a detection adds to."""
    bits = np.int64(hits) | np.int64(ignored) << _IGNORED | 1 << _ALL
    return 0 if ignored == AT_EVERY_THRESHOLD else bits


@inlined
def _recalls_reached(hits: float, objects: float, step_of_a_hit: float, steps: int) -> float:
    """How many of the points at which precision is read lie at or below this recall."""
    if steps == 0:
        return hits
    last = np.floor(hits * step_of_a_hit + 1e-9)
    # Ten of COCO's points are rounded to just above their hundredth, which then misses them.
    return last if steps == 100 and last * 0.01 > hits / objects else last + 1


@kernel
def average_precision(
    hits: np.ndarray,
    ignored: np.ndarray,
    images: np.ndarray,
    class_starts: np.ndarray,
    objects: np.ndarray,
    weights: np.ndarray,
    steps: int,
) -> np.ndarray:
    """AP as (classes, thresholds, draws), each draw counting image i `weights[i, draw]` times.

    Detections come by class, best first. Precision is read at the ends of so many `steps` of
    recall, or at every object if there are none. A class with no `objects` gets NaN.
    """
    classes, draws = objects.shape
    areas = np.zeros((classes, _LEVELS, draws))
    for label in range(classes):
        first, last = class_starts[label], class_starts[label + 1]
        while last > first and not hits[last - 1]:
            last -= 1
        counts, envelope = np.zeros((_ALL + 1, draws), np.int32), np.zeros((_LEVELS, draws))
        totals, step_of_a_hit, area = objects[label], np.empty(draws), areas[label]
        for draw in range(draws):
            step_of_a_hit[draw] = steps / max(totals[draw], 1)

        # Count up to the last hit, and back down: the best precision so far is then the envelope.
        for row in range(first, last):
            image, bits = np.uint64(images[row]), _counts_joined(hits[row], ignored[row])
            while bits:
                index, bits = np.uint64(trailing_zeros(bits)), bits & (bits - 1)
                for draw in range(draws):
                    counts[index, draw] += weights[image, draw]
        for row in range(last - 1, first - 1, -1):
            image, bits = np.uint64(images[row]), _counts_joined(hits[row], ignored[row])
            while bits:
                index, bits = np.uint64(trailing_zeros(bits)), bits & (bits - 1)
                for draw in range(draws if index < _LEVELS else 0):
                    found = np.float64(counts[index, draw])
                    seen = counts[_ALL, draw] - counts[index + np.uint64(_IGNORED), draw]
                    best = max(envelope[index, draw], found / max(np.int32(seen), np.int32(1)))
                    # A rise of the envelope lifts every point up to this recall.
                    reached = _recalls_reached(found, totals[draw], step_of_a_hit[draw], steps)
                    area[index, draw] += (best - envelope[index, draw]) * reached
                    envelope[index, draw] = best
                for draw in range(draws):
                    counts[index, draw] -= weights[image, draw]

        for level, draw in np.ndindex(area.shape):
            points = steps + 1 if steps else totals[draw]
            area[level, draw] = area[level, draw] / points if totals[draw] else np.nan
    return areas
