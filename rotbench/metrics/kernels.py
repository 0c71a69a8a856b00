"""The inner loops of matching detections to objects.

An outcome is a mask with a bit for each IoU threshold, so all thresholds are matched at once.
"""

from typing import Any

import numpy as np

from rotbench.system.compiled import inlined, kernel, lean_kernel

THRESHOLDS = np.linspace(0.5, 0.95, 10)
AT_EVERY_THRESHOLD = 2 ** len(THRESHOLDS) - 1

# Rounding must not decide an overlap that is exactly at a threshold.
_LEAST_IOUS = THRESHOLDS - 1e-12


@inlined
def _iou(found: tuple[float, ...], truth: tuple[float, ...], is_crowd: bool) -> float:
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


@lean_kernel
def _are_apart(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether one (4, 2) quadrilateral lies wholly beside, above or below the other."""
    for axis in range(2):
        ours = first[0, axis], first[1, axis], first[2, axis], first[3, axis]
        theirs = second[0, axis], second[1, axis], second[2, axis], second[3, axis]
        if max(ours) < min(theirs) or max(theirs) < min(ours):
            return True
    return False


@lean_kernel
def polygon_iou(found: np.ndarray, truth: np.ndarray, is_crowd: bool, scratch: np.ndarray) -> float:
    """Of two (4, 2) clockwise quadrilaterals, by cutting `found` along each side of convex `truth`.

    `scratch` is (2, 16, 2). A crowd's is the share of `found` that it covers, as for boxes.
    """
    if _are_apart(found, truth):
        return 0.0
    polygon, cut, count = scratch[0], scratch[1], 4
    for i in range(count):
        polygon[i, 0], polygon[i, 1] = found[i, 0], found[i, 1]
    for side in range(4):
        x, y, kept = truth[side, 0], truth[side, 1], 0
        end_x, end_y = truth[(side + 1) % 4, 0], truth[(side + 1) % 4, 1]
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
def grouped(rows: np.ndarray, keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`rows` stably sorted by `keys[rows]`, which are below `count`; and where each key starts."""
    starts = np.zeros(count + 1, np.int64)
    for row in rows:
        starts[keys[row] + 1] += 1
    for key in range(count):
        starts[key + 1] += starts[key]
    places, result = starts.copy(), np.empty_like(rows)
    for row in rows:
        result[places[keys[row]]] = row
        places[keys[row]] += 1
    return result, starts


@kernel
def match(
    rows: np.ndarray,
    found: Any,
    truth: Any,
    area_ranges: np.ndarray,
    limit: int,
    is_voc: bool,
    ranks: np.ndarray,
    hits: np.ndarray,
    ignored: np.ndarray,
) -> None:
    """Fill in `ranks`, (N,), and the masks `hits` and `ignored`, (ranges, N), for these rows.

    `found` is a `Found` and `truth` a `Truth`. `rows` come by group, and best first within each.
    Corners are compared in place of upright boxes if `truth` has any.
    """
    groups, xyxy, areas, corners = found.groups, found.xyxy, found.areas, found.corners
    truth_groups, targets, truth_corners = truth.groups, truth.xyxy, truth.corners
    truth_areas, crowd, difficult = truth.areas, truth.crowd, truth.difficult
    count, scratch = len(truth_groups), np.empty((2, 16, 2))
    taken = np.zeros((len(area_ranges), count), np.uint16)
    candidates, ious = np.empty(count, np.int64), np.empty(count)
    passed = np.empty(count, np.int64)
    group, first, last, rank = -1, 0, 0, 0
    for row in rows:
        if groups[row] != group:
            group, first, rank = groups[row], last, 0
            while first < count and truth_groups[first] < group:
                first += 1
            last = first
            while last < count and truth_groups[last] == group:
                last += 1
        ranks[row], rank = rank, rank + 1
        if rank > limit:
            continue

        # The objects that it overlaps enough, best first. COCO gives a tie to the later one.
        near = 0
        for item in range(first, last):
            if len(truth_corners):
                iou = polygon_iou(corners[row], truth_corners[item], crowd[item], scratch)
            else:
                # Tuples, since numba would count the references to each row of an array.
                box = xyxy[row, 0], xyxy[row, 1], xyxy[row, 2], xyxy[row, 3]
                target = targets[item, 0], targets[item, 1], targets[item, 2], targets[item, 3]
                iou = _iou(box, target, crowd[item])
            if iou < _LEAST_IOUS[0]:
                continue
            place, near = near, near + 1
            while place and (iou > ious[place - 1] or (iou == ious[place - 1] and not is_voc)):
                candidates[place], ious[place] = candidates[place - 1], ious[place - 1]
                place -= 1
            candidates[place], ious[place], passed[item] = item, iou, 0
            for level in range(len(_LEAST_IOUS)):
                passed[item] |= (iou >= _LEAST_IOUS[level]) << level
        # VOC gives no second choice.
        near = min(near, 1) if is_voc else near

        for index in range(len(area_ranges)):
            least, most = area_ranges[index, 0], area_ranges[index, 1]
            hit, excused = 0, 0
            # Any object that counts is preferred to any that does not.
            for counts in (True, False):
                for place in range(near):
                    item = candidates[place]
                    is_in_range = least <= truth_areas[item] <= most
                    if counts != (is_in_range and not (crowd[item] or difficult[item])):
                        continue
                    won = passed[item] & ~(hit | excused | taken[index, item])
                    if counts or not (crowd[item] or is_voc):
                        taken[index, item] |= won
                    hit, excused = (hit | won, excused) if counts else (hit, excused | won)
            if not least <= areas[row] <= most:
                excused = AT_EVERY_THRESHOLD & ~hit
            hits[index, row], ignored[index, row] = hit, excused
