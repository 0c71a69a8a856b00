"""Non-maximum suppression on oriented windows, by intersection over the smaller area."""

import math

import numpy as np

from rotbench.system.compiled import kernel


@kernel
def suppress(rectangles: np.ndarray, scores: np.ndarray, overlap: float, limit: int) -> np.ndarray:
    """Indices of at most `limit` survivors, best first. Rows are (x, y, width, height, angle)."""
    kept, count = np.empty(limit, np.int64), 0
    scratch = np.empty((2, 16, 2))
    for index in np.argsort(-scores, kind="mergesort"):
        if count == limit:
            break
        candidate = rectangles[index]
        for rank in range(count):
            better = rectangles[kept[rank]]
            smaller = min(better[2] * better[3], candidate[2] * candidate[3])
            if shared_area(better, candidate, scratch) > overlap * smaller:
                break
        else:
            kept[count] = index
            count += 1
    return kept[:count]


@kernel
def shared_area(first: np.ndarray, second: np.ndarray, scratch: np.ndarray) -> float:
    """Clip the second rectangle by each side of the first, in the first's own frame."""
    dx, dy = second[0] - first[0], second[1] - first[1]
    diagonals = math.sqrt(first[2] ** 2 + first[3] ** 2) + math.sqrt(
        second[2] ** 2 + second[3] ** 2
    )
    if 4 * (dx * dx + dy * dy) >= diagonals**2:
        return 0.0
    cos, sin = math.cos(math.radians(first[4])), math.sin(math.radians(first[4]))
    x, y = dx * cos - dy * sin, dx * sin + dy * cos
    turn = math.radians(second[4] - first[4])
    cos, sin = math.cos(turn), math.sin(turn)
    polygon, spare = scratch[0], scratch[1]
    for corner, (right, down) in enumerate(((-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5))):
        polygon[corner, 0] = x + right * second[2] * cos + down * second[3] * sin
        polygon[corner, 1] = y - right * second[2] * sin + down * second[3] * cos
    count = 4
    for axis in range(2):
        count = _clip(polygon, count, axis, 1, first[2 + axis] / 2, spare)
        count = _clip(spare, count, axis, -1, first[2 + axis] / 2, polygon)
    area = 0.0
    for i in range(count):
        previous = i - 1 if i else count - 1
        area += polygon[previous, 0] * polygon[i, 1] - polygon[i, 0] * polygon[previous, 1]
    return area / 2


@kernel
def _clip(
    polygon: np.ndarray, count: int, axis: int, sign: int, limit: float, output: np.ndarray
) -> int:
    """Keep the part where `sign * coordinate <= limit`, and count its vertices."""
    written = 0
    for i in range(count):
        previous = i - 1 if i else count - 1
        before, after = sign * polygon[previous, axis] - limit, sign * polygon[i, axis] - limit
        if (before > 0) != (after > 0):
            share = before / (before - after)
            for k in range(2):
                output[written, k] = (1 - share) * polygon[previous, k] + share * polygon[i, k]
            written += 1
        if after <= 0:
            output[written, 0], output[written, 1] = polygon[i, 0], polygon[i, 1]
            written += 1
    return written
