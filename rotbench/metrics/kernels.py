"""The two inner loops of average precision: matching, and the weighted precision curve."""

import numpy as np

from rotbench.system.compiled import inlined, kernel

FALSE, TRUE, IGNORED = 0, 1, 2


@inlined
def _iou(found: np.ndarray, truth: np.ndarray, is_crowd: bool) -> float:
    width = min(found[2], truth[2]) - max(found[0], truth[0])
    height = min(found[3], truth[3]) - max(found[1], truth[1])
    if width <= 0 or height <= 0:
        return 0.0
    shared, area = width * height, (found[2] - found[0]) * (found[3] - found[1])
    if is_crowd:
        return shared / area
    return shared / (area + (truth[2] - truth[0]) * (truth[3] - truth[1]) - shared)


@inlined
def _area(polygon: np.ndarray, count: int) -> float:
    twice = 0.0
    for i in range(count):
        following = i + 1 if i + 1 < count else 0
        twice += polygon[i, 0] * polygon[following, 1] - polygon[following, 0] * polygon[i, 1]
    return twice / 2


@kernel
def polygon_iou(found: np.ndarray, truth: np.ndarray, is_crowd: bool, scratch: np.ndarray) -> float:
    """Of two (4, 2) clockwise quadrilaterals, by cutting `found` along each side of convex `truth`.

    `scratch` is (2, 16, 2). A crowd's is the share of `found` that it covers, as for boxes.
    """
    polygon, cut, count = scratch[0], scratch[1], 4
    polygon[:4] = found
    for side in range(4):
        (x, y), (end_x, end_y), kept = truth[side], truth[(side + 1) % 4], 0
        for i in range(count):
            previous, point = polygon[i - 1 if i else count - 1], polygon[i]
            before = (end_x - x) * (previous[1] - y) - (end_y - y) * (previous[0] - x)
            after = (end_x - x) * (point[1] - y) - (end_y - y) * (point[0] - x)
            if (before < 0) != (after < 0):
                for axis in range(2):
                    step = point[axis] - previous[axis]
                    cut[kept, axis] = previous[axis] + step * before / (before - after)
                kept += 1
            if after >= 0:
                cut[kept, 0], cut[kept, 1] = point[0], point[1]
                kept += 1
        polygon, cut, count = cut, polygon, kept
    shared, area, truth_area = _area(polygon, count), _area(found, 4), _area(truth, 4)
    if min(shared, truth_area) <= 0:
        return 0.0
    return shared / area if is_crowd else shared / (area + truth_area - shared)


@kernel
def match(
    found: np.ndarray,
    found_ignored: np.ndarray,
    first_truth: np.ndarray,
    last_truth: np.ndarray,
    truth: np.ndarray,
    truth_ignored: np.ndarray,
    crowd: np.ndarray,
    thresholds: np.ndarray,
    is_voc: bool,
    found_corners: np.ndarray,
    truth_corners: np.ndarray,
) -> np.ndarray:
    """Each detection's outcome at each threshold.

    Detections come best first within each image and class, and `first_truth:last_truth` is the
    ground truth of that image and class. `found_ignored` ones count only if they match.
    Oriented boxes are compared in place of upright ones if `truth_corners` holds any.
    """
    outcomes = np.empty((len(found), len(thresholds)), np.int8)
    taken = np.zeros((len(truth), len(thresholds)), np.bool_)
    ious, scratch = np.empty(len(truth)), np.empty((2, 16, 2))
    for row in range(len(found)):
        first, last = first_truth[row], last_truth[row]
        outcomes[row], largest = IGNORED if found_ignored[row] else FALSE, 0.0
        for item in range(first, last):
            if len(truth_corners):
                ious[item] = polygon_iou(
                    found_corners[row], truth_corners[item], crowd[item], scratch
                )
            else:
                ious[item] = _iou(found[row], truth[item], crowd[item])
            largest = max(largest, ious[item])
        for level in range(len(thresholds)):
            # Rounding must not decide an overlap that is exactly at the threshold.
            best, threshold = -1, thresholds[level] - 1e-12
            if largest < threshold:
                break
            for item in range(first, last):
                if ious[item] < threshold:
                    continue
                if not is_voc and taken[item, level] and not crowd[item]:
                    continue
                if best < 0:
                    best = item
                elif is_voc:
                    best = item if ious[item] > ious[best] else best
                elif truth_ignored[item] != truth_ignored[best]:
                    # COCO prefers any object that counts to any that does not.
                    best = best if truth_ignored[item] else item
                elif ious[item] >= ious[best]:
                    best = item
            if best >= 0:
                outcome = FALSE if taken[best, level] else TRUE
                outcomes[row, level] = IGNORED if truth_ignored[best] else outcome
                taken[best, level] = True
    return outcomes


@kernel
def average_precision(
    outcomes: np.ndarray,
    images: np.ndarray,
    class_starts: np.ndarray,
    positives: np.ndarray,
    weights: np.ndarray,
    recalls: np.ndarray,
) -> np.ndarray:
    """AP as (draws, classes, thresholds), each draw counting image i `weights[draw, i]` times.

    Detections come by class, best first. Precision is read at `recalls`, or integrated if there
    are none. A class with no positives gets NaN.
    """
    draws, classes = positives.shape
    levels = outcomes.shape[1]
    result = np.full((draws, classes, levels), np.nan)
    for draw, label in np.ndindex(draws, classes):
        total = positives[draw, label]
        if total == 0:
            continue
        hits, seen = np.zeros(levels, np.int64), np.zeros(levels, np.int64)
        # The best precision with exactly so many hits, which is all that the envelope needs.
        peaks = np.zeros((levels, total + 1))
        for row in range(class_starts[label], class_starts[label + 1]):
            weight = weights[draw, images[row]]
            if weight == 0:
                continue
            for level in range(levels):
                seen[level] += weight * (outcomes[row, level] != IGNORED)
                if outcomes[row, level] == TRUE:
                    hits[level] += weight
                    peaks[level, hits[level]] = hits[level] / seen[level]
        for level in range(levels):
            envelope = peaks[level]
            for count in range(total - 1, -1, -1):
                envelope[count] = max(envelope[count], envelope[count + 1])
            if len(recalls) == 0:
                result[draw, label, level] = envelope[1:].mean()
                continue
            area, count = 0.0, 0
            for recall in recalls:
                while count / total < recall:
                    count += 1
                area += envelope[count]
            result[draw, label, level] = area / len(recalls)
    return result
