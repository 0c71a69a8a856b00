"""Steer's tiles, for a model whose fixed input would shrink its views."""

import cv2
import numpy as np
import pytest

from rotbench import Method, Rotation, robust
from rotbench.geometry import box_iou
from rotbench.methods.steer.fusion import combine, detect_planned
from rotbench.methods.steer.planning import Constants, views_for_known_roll
from tests import blobs

SIZE, LARGE, SMALL = (300, 200), [110, 60, 190, 140], [34, 94, 46, 106]


class KnownRoll(Method):
    def __init__(self, angle):
        self.plan_for_roll = views_for_known_roll(angle, Constants())

    def run(self, views):
        found = detect_planned(self.plan_for_roll, views, "ellipse", Constants())
        self.passes = views.passes
        self.untiled = combine(self.plan_for_roll, views.detect_at, Constants())
        return found


def run(angle, input_size, **options):
    """On a large red disc and a small green one, with a detector that misses what is tiny."""

    def detect(image):
        found = blobs.detect(image)
        return found[(found.xyxy[:, 2:] - found.xyxy[:, :2]).min(axis=1) >= 6]

    detect.input_size = input_size
    image, rotation = np.full((*SIZE[::-1], 3), 60, np.uint8), Rotation.of(angle, SIZE)
    cv2.circle(image, (150, 100), 40, (255, 0, 0), -1)
    cv2.circle(image, (40, 100), 6, (0, 255, 0), -1)
    method = KnownRoll(angle)
    found = robust(detect, method, **options)(rotation.image(image))
    return found, method, rotation.boxes([LARGE, SMALL], "ellipse")


@pytest.mark.parametrize(("angle", "passes"), [(0, 3), (90, 3), (30, 6), (235, 6)])
def test_tiles_find_what_the_whole_view_misses(angle, passes):
    found, method, truth = run(angle, (112, 112))
    assert method.passes == passes and "green" not in method.untiled.class_names
    # Both tiles cut the large disc, and neither piece is kept.
    assert found.class_names.tolist() == ["red", "green"]
    assert (box_iou(found.xyxy, truth).diagonal() > [0.9, 0.6]).all()


def test_a_quarter_turn_does_not_pay_for_its_blank_corners():
    assert run(40, (300, 300))[1].passes == 3


@pytest.mark.parametrize(
    ("input_size", "size"), [(None, None), ((112, 112), 100), ((400, 400), 340)]
)
def test_views_that_fit_get_no_tiles(input_size, size):
    found, method, _ = run(30, input_size, size=size)
    assert method.passes == 2 and np.array_equal(found.xyxy, method.untiled.best(100).xyxy)
