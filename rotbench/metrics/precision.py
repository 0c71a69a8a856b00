"""The inner loop of average precision, for many resamples of the images at once.

The loops over draws are innermost, so that they vectorise.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from rotbench.metrics.kernels import AT_EVERY_THRESHOLD, THRESHOLDS
from rotbench.system.compiled import kernel, lean_kernel

_LEVELS = len(THRESHOLDS)
# The running counts: of hits at each threshold, of the ignored at each, and of all detections.
_IGNORED, _ALL = _LEVELS, 2 * _LEVELS
# In two parts, by which a product is rounded as a division would be, in a fraction of the time.
_HUNDREDTH = 2**30 // 100 / 2**30, 2**30 % 100 / 100 / 2**30


@lean_kernel
def _add(counts: np.ndarray, weights: np.ndarray, sign: int) -> None:
    for draw in range(len(counts)):
        counts[draw] += sign * weights[draw]


@kernel
def count_objects(
    images: np.ndarray, labels: np.ndarray, classes: int, weights: np.ndarray
) -> np.ndarray:
    """Each class's objects as (classes, draws), for image counts of (images, draws)."""
    totals = np.zeros((classes, weights.shape[1]), np.int32)
    for item in range(len(images)):
        _add(totals[labels[item]], weights[images[item]], 1)
    return totals


@lean_kernel
def _count(counts: np.ndarray, hits: int, ignored: int, weights: np.ndarray, sign: int) -> None:
    """Add a detection to the running counts, or take it away."""
    if ignored == AT_EVERY_THRESHOLD:
        return
    _add(counts[_ALL], weights, sign)
    bits = np.int64(hits) | np.int64(ignored) << _IGNORED
    while bits:
        _add(counts[trailing_zeros(bits)], weights, sign)
        bits &= bits - 1


@lean_kernel
def _points_reached(hits: float, steps_a_hit: float, steps: int) -> float:
    """How many of the points at which precision is read lie at or below this recall."""
    position = hits * steps_a_hit
    last = np.floor(position + 1e-9)
    # Ten of COCO's points are rounded up, so a recall of just so many hundredths misses them.
    is_rounded_up = last * 0.01 > last * _HUNDREDTH[0] + last * _HUNDREDTH[1]
    is_missed = (steps == 100) & is_rounded_up & (position - last < 1e-9)
    # Without steps there is a point at each object, and none at a recall of 0.
    return last if is_missed | (steps == 0) else last + 1


@lean_kernel
def _integrate(
    hits: np.ndarray,
    ignored: np.ndarray,
    images: np.ndarray,
    weights: np.ndarray,
    steps: int,
    steps_a_hit: np.ndarray,
    counts: np.ndarray,
    envelope: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sum one class's precision over its points. `counts` and `envelope` come filled with zeros."""
    last = len(hits)
    while last and not hits[last - 1]:
        last -= 1
    # Count up to the last hit, and back down: the best precision so far is then the envelope.
    for row in range(last):
        _count(counts, hits[row], ignored[row], weights[images[row]], 1)
    next_hits = 0
    for row in range(last - 1, -1, -1):
        # Of a run of hits, only the last can be a peak of the precision.
        peaks, next_hits = hits[row] & ~next_hits, hits[row] | (next_hits & ignored[row])
        while peaks:
            level, peaks = trailing_zeros(peaks), peaks & (peaks - 1)
            for draw in range(len(steps_a_hit)):
                found = float(counts[level, draw])
                seen = np.int32(counts[_ALL, draw] - counts[_IGNORED + level, draw])
                best = max(envelope[level, draw], found / max(seen, np.int32(1)))
                # A rise of the envelope lifts every point up to this recall.
                reached = _points_reached(found, steps_a_hit[draw], steps)
                sums[level, draw] += (best - envelope[level, draw]) * reached
                envelope[level, draw] = best
        _count(counts, hits[row], ignored[row], weights[images[row]], -1)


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
    known = np.maximum(objects, 1)
    steps_a_hit = steps / known if steps else np.ones(objects.shape)
    sums = _sums(hits, ignored, images, class_starts, weights, steps, steps_a_hit)
    points = np.where(objects > 0, steps + 1 if steps else known, np.nan)
    return sums / points[:, None]


@kernel
def _sums(
    hits: np.ndarray,
    ignored: np.ndarray,
    images: np.ndarray,
    class_starts: np.ndarray,
    weights: np.ndarray,
    steps: int,
    steps_a_hit: np.ndarray,
) -> np.ndarray:
    classes, draws = steps_a_hit.shape
    sums = np.zeros((classes, _LEVELS, draws))
    for label in range(classes):
        rows = slice(class_starts[label], class_starts[label + 1])
        counts, envelope = np.zeros((_ALL + 1, draws), np.int32), np.zeros((_LEVELS, draws))
        outcomes = hits[rows], ignored[rows], images[rows]
        _integrate(*outcomes, weights, steps, steps_a_hit[label], counts, envelope, sums[label])
    return sums
