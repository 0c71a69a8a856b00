"""Oriented non-maximum suppression against shapely."""

import numpy as np
import pytest
import shapely
from shapely.affinity import rotate

from rotbench.acf.suppression import shared_area, suppress


def polygon(x, y, width, height, angle):
    box = shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return rotate(box, -angle)  # shapely's y points up


@pytest.fixture
def rectangles(rng):
    return rng.uniform([0, 0, 10, 30, 0], [120, 120, 30, 90, 360], (60, 5))


def test_shared_area_is_the_polygons_intersection(rectangles):
    for first in rectangles[:10]:
        for second in rectangles:
            expected = polygon(*first).intersection(polygon(*second)).area
            assert shared_area(first, second, np.empty((2, 16, 2))) == pytest.approx(expected)


def test_suppression_is_greedy_on_the_smaller_area(rectangles, rng):
    scores, shapes = rng.random(len(rectangles)), [polygon(*row) for row in rectangles]
    kept = []
    for index in np.argsort(-scores):
        shape = shapes[index]
        if all((shape & shapes[k]).area <= 0.4 * min(shape.area, shapes[k].area) for k in kept):
            kept.append(index)
    assert suppress(rectangles, scores, 0.4, 100).tolist() == kept
    assert suppress(rectangles, scores, 0.4, 3).tolist() == kept[:3]


def test_slanted_neighbours_both_survive_though_their_bounds_nearly_coincide():
    side_by_side = np.array([[0, 0, 20, 100, 45], [15, -15, 20, 100, 45.0]])
    assert suppress(side_by_side, np.array([1, 2.0]), 0.1, 100).tolist() == [1, 0]
