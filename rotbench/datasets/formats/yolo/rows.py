"""One row of a YOLO text file: a class index, and numbers that are shares of the image's sides."""

import numpy as np
import shapely

from rotbench.datasets import parsing
from rotbench.errors import RotbenchError
from rotbench.geometry import Size

_ROWS_EXAMINED = 200


def parse_row(row: str, classes: int) -> tuple[int, np.ndarray]:
    """A row's class index and its other numbers."""
    index, *values = (parsing.number(value, "row") for value in row.split())
    if index not in range(classes):
        raise RotbenchError(f"class {index:g} is not one of the {classes} that are named")
    if len(values) < 4:
        raise RotbenchError(f"expected a class and at least 4 numbers, got {len(values)}")
    return int(index), np.array(values)


def to_pixels(values: np.ndarray, size: Size) -> np.ndarray:
    """Pairs of shares as (N, 2) pixels."""
    _check_shares(np.abs(values).max())
    return values.reshape(-1, 2) * size


def _check_shares(largest: float) -> None:
    """A shape may pass the edge, but not by a whole side."""
    if largest >= 2:
        raise RotbenchError(f"expected coordinates from 0 to 1, got {largest:g}")


def parse_box(values: np.ndarray, size: Size) -> np.ndarray:
    x, y, width, height = shares = values.tolist()
    _check_shares(max(map(abs, shares)))
    return parsing.centred_box(x * size[0], y * size[1], width * size[0], height * size[1])


def keypoint_shape(rows: list[np.ndarray]) -> list[int] | None:
    """The `kpt_shape` that a file without one must have meant, or None if it holds polygons."""
    rows = [row for row in rows if len(row) > 5]
    if len({len(row) for row in rows}) != 1:
        return None
    table = np.array(rows)
    length, flags = table.shape[1], table[:, 6::3]
    if (length - 4) % 3 == 0 and np.isin(flags, (0, 1, 2)).all():
        # A polygon has 0 or 1 in those places only where it happens to touch the image's edge.
        if length % 2 or flags.max() == 2 or flags.size > 8 or _are_tangled(table):
            return [(length - 4) // 3, 3]
    elif length % 2 == 0 and _are_tangled(table) and _lie_in_their_boxes(table):
        raise RotbenchError(
            f"its rows look like poses, not polygons; "
            f"add `kpt_shape: [{(length - 4) // 2}, 2]` to a data.yaml"
        )
    return None


def _are_tangled(table: np.ndarray) -> bool:
    """Whether most rows cross themselves as polygons. Bridged pieces repeat a point instead."""
    rings = table[:_ROWS_EXAMINED].reshape(-1, table.shape[1] // 2, 2)
    tangled = 0
    for ring in rings:
        placed = ring[ring.any(axis=1)]
        is_bridged = len(np.unique(placed, axis=0)) < len(placed)
        tangled += not is_bridged and not shapely.Polygon(ring).is_valid
    return tangled > len(rings) / 2


def _lie_in_their_boxes(table: np.ndarray) -> bool:
    points = table[:, 4:].reshape(len(table), -1, 2)
    inside = (np.abs(points - table[:, None, :2]) <= 0.55 * table[:, None, 2:4]).all(axis=2)
    return (inside | (points <= 0).all(axis=2)).mean() > 0.9
