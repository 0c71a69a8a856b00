import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from rotbench import AngleSet, Rotation, RotbenchError
from rotbench.geometry import CANVASES, masks, nms, random_angle
from rotbench.geometry.boxes import bounds
from tests.helpers import texture

angles = st.floats(-720, 720).map(lambda angle: round(angle, 3))
sizes = st.tuples(st.integers(1, 90), st.integers(1, 90))


@given(sizes, st.integers(-4, 7))
def test_quarter_turns_equal_rot90(size, quarters):
    image = texture(*size)
    assert np.array_equal(Rotation.of(90 * quarters, size).image(image), np.rot90(image, quarters))


@given(angles, sizes, st.sampled_from(["expand", "disc"]))
def test_a_further_quarter_turn_is_exact(angle, size, canvas):
    first, second = (
        Rotation.of(a, size, canvas).image(texture(*size)) for a in (angle, angle + 90)
    )
    assert np.array_equal(second, np.rot90(first))


@given(angles, sizes, st.sampled_from(CANVASES))
def test_the_inverse_returns_every_point(angle, size, canvas):
    rotation, points = (
        Rotation.of(angle, size, canvas),
        np.random.default_rng(0).random((20, 2)) * size,
    )
    assert np.allclose(rotation.inverse.points(rotation.points(points)), points, atol=1e-9)


@given(angles, st.sampled_from(CANVASES))
def test_pixels_go_where_points_go(angle, canvas):
    image = np.zeros((61, 80), np.uint8)
    image[20:26, 45:51] = 255
    rotation = Rotation.of(angle, (80, 61), canvas)
    turned = rotation.image(image).astype(float)
    centre = (np.indices(turned.shape) * turned).sum(axis=(1, 2))[::-1] / turned.sum() + 0.5
    assert np.allclose(centre, rotation.points([48, 23]), atol=0.06)


@pytest.mark.parametrize("canvas", CANVASES)
@pytest.mark.parametrize("angle", [0, 90, 180, 270])
def test_one_lit_pixel_stays_one_pixel_inside_its_box(angle, canvas):
    image = np.zeros((8, 13), np.uint8)
    image[3, 5] = 255
    rotation = Rotation.of(angle, (13, 8), canvas)
    [[y, x]] = np.argwhere(rotation.image(image))
    assert rotation.boxes([5, 3, 6, 4]).tolist() == [[x, y, x + 1, y + 1]]


@given(angles, sizes)
def test_expand_cuts_nothing_and_wastes_under_a_pixel(angle, size):
    rotation = Rotation.of(angle, size)
    [box] = rotation.boxes([0, 0, *size])
    margins = np.concatenate([box[:2], rotation.size - box[2:]])
    assert (margins > -1e-5).all() and (margins <= 0.5).all()


def test_box_rules_at_45_degrees():
    rotation = Rotation.of(45, (200, 200))
    sides = {
        rule: np.diff(rotation.boxes([0, 0, 80, 60], rule).reshape(2, 2), axis=0)
        for rule in ("corners", "ellipse")
    }
    assert np.allclose(sides["corners"], 140 / 2**0.5)
    assert np.allclose(sides["ellipse"], 100 / 2**0.5)


@given(st.integers(0, 1000), angles)
def test_a_masks_box_holds_it_and_touches_it_on_four_sides(seed, angle):
    pixels = texture(40, 30, seed)[..., 0] > 170
    turned = Rotation.of(angle, (40, 30)).rle(masks.encode(pixels))
    rows, columns = np.nonzero(coco_mask.decode(turned))
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert bounds(masks.boundary_points(turned)).tolist() == expected


@given(st.integers(0, 1000), st.integers(0, 250))
def test_the_hull_of_the_runs_is_that_of_the_pixels(seed, level):
    pixels = (texture(14, 9, seed)[..., 0] > level).astype(np.uint8)
    hulls = masks.boundary_points(masks.encode(pixels)), masks.pixel_hull(pixels)
    assert sorted(hulls[0].tolist()) == sorted(hulls[1].tolist())


@given(angles, sizes, st.sampled_from(CANVASES))
def test_a_photo_is_opencvs_exact_result_rounded(angle, size, canvas):
    rotation, image = Rotation.of(angle, size, canvas), texture(*size)
    exact = rotation.image(image.astype(np.float32))
    # OpenCV 4 rounds positions to a 32nd of a pixel.
    assert np.abs(rotation.image(image) - exact).max() < (0.51 if cv2.__version__ >= "5" else 8)


@given(st.integers(0, 1000), st.integers(0, 255))
def test_run_lengths_agree_with_pycocotools(seed, level):
    pixels = texture(300, 200, seed)[..., 0] > level
    assert np.array_equal(masks.decode(masks.encode(pixels), (300, 200)), pixels)


def test_nms_agrees_with_torchvision():
    import torch
    from torchvision.ops import batched_nms

    random = np.random.default_rng(0)
    corners = random.random((300, 2)) * 50
    boxes, scores = np.hstack([corners, corners + 20]), random.random(300)
    groups = random.integers(3, size=300)
    expected = batched_nms(*map(torch.tensor, (boxes, scores, groups)), 0.5)
    assert nms(boxes, scores, groups, 0.5).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0,30,-45", (0, 30, -45)),
        ("0:360:90", (0, 90, 180, 270)),
        ("0:0.3:0.1", (0, 0.1, 0.2)),
        ("0,360", (0,)),
    ],
)
def test_angle_sets(text, expected):
    assert AngleSet.parse(text).fixed == expected


@pytest.mark.parametrize("text", ["", "a", "0:360", "0:360:0", "5:0:1", "nan", "0:360:1e-9"])
def test_bad_angle_sets(text):
    with pytest.raises(RotbenchError, match="--angles"):
        AngleSet.parse(text)


def test_random_angles_are_uniform_and_depend_on_seed_and_id():
    counts, _ = np.histogram([random_angle(0, id_) for id_ in range(4000)], 8, (0, 360))
    assert counts.min() > 430
    assert random_angle(0, 7) == random_angle(0, "7") != random_angle(1, 7)
