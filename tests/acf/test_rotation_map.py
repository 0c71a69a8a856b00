"""The rotation map against its definition."""

import cv2
import numpy as np
import pytest
from scipy.ndimage import convolve1d, correlate

from rotbench.acf.gradient_samples import channel_samples, haar_samples
from rotbench.acf.pyramid import Level, build_pyramid
from rotbench.acf.rotation_map import RotationMapper, filter_masks, stretched
from rotbench.acf.window import Window
from rotbench.geometry import Rotation

PEDESTRIAN = Window(33, 100)


def test_haar_samples_are_differences_of_the_four_cells_round_a_corner(rng):
    cells = rng.integers(0, 256, (24, 30, 10), np.uint8)
    lightness = cells[2:-2, 2:-2, 0].astype(float)
    rightward = np.diff(lightness[1:] + lightness[:-1], axis=1)
    upward = -np.diff(lightness[:, 1:] + lightness[:, :-1], axis=0)
    directions, strengths = haar_samples(cells, 2)
    error = (10.0 * directions[1:-1, 1:-1] - np.degrees(np.arctan2(upward, rightward)) + 180) % 360
    assert np.abs(error - 180).max() < 5.05
    np.testing.assert_array_equal(strengths, np.pad(np.hypot(rightward, upward), 1).astype(int))


def test_channel_samples_are_the_mean_orientation_of_the_same_four_cells(rng):
    cells = rng.integers(0, 256, (24, 30, 10), np.uint8)
    vectors = cells[2:-2, 2:-2, 4:] @ np.exp(-2j * np.radians(np.arange(0, 180, 30)))
    sums = vectors[1:, 1:] + vectors[1:, :-1] + vectors[:-1, 1:] + vectors[:-1, :-1]
    directions, strengths = channel_samples(cells, 2)
    error = (10.0 * directions[1:-1, 1:-1] - np.angle(sums, deg=True) / 2 + 90) % 180
    assert np.abs(error - 90).max() < 5.05
    np.testing.assert_allclose(strengths, np.pad(np.abs(sums), 1), atol=1.001)


def test_the_papers_filter_has_5_by_19_samples():
    upright = filter_masks(PEDESTRIAN, haar=True)[0]
    assert (upright.any(axis=0).sum(), upright.any(axis=1).sum()) == (5, 19)


@pytest.mark.parametrize("haar", [False, True])
@pytest.mark.parametrize(("window", "gradient_axis"), [(PEDESTRIAN, 0), (Window(60, 28), 9)])
def test_scattering_equals_gathering_under_each_filter(rng, window, gradient_axis, haar):
    cells = rng.integers(0, 256, (34, 40, 10), np.uint8)
    directions, strengths = (haar_samples if haar else channel_samples)(cells, 1)
    suited_axes = (directions.astype(int) - gradient_axis) % 18
    responses = [
        correlate(strengths * (suited_axes == axis), mask, mode="constant")
        for axis, mask in enumerate(filter_masks(window, haar=haar))
    ]
    with_neighbours = convolve1d(responses, [1, 2, 3, 2, 1], axis=0, mode="wrap")
    found = RotationMapper(window, gradient_axis, haar=haar).map(Level(cells, 1, (152, 128)))
    np.testing.assert_array_equal(found, with_neighbours.argmax(axis=0))


@pytest.mark.parametrize("angle", [0, 20, 50, 90, 130, 170])
@pytest.mark.parametrize(("reuse", "haar"), [(1, True), (1, False), (4, False)])
def test_the_map_gives_the_angle_of_a_bar(angle, reuse, haar):
    bar = cv2.rectangle(np.zeros((160, 160, 3), np.uint8), (70, 20), (89, 139), (255,) * 3, -1)
    pyramid = build_pyramid(Rotation.of(angle, (160, 160), "crop").image(bar), PEDESTRIAN.sides, 0)
    maps = RotationMapper(PEDESTRIAN, 0, haar=haar).maps(pyramid, reuse)
    assert [axes[1:, 1:].shape for axes in maps] == [level.cells.shape[:2] for level in pyramid]
    assert maps[0][20, 20] == angle // 10


def test_a_stretched_map_takes_the_nearest_corner(rng):
    axes = rng.integers(0, 18, (11, 15), np.uint8)
    rows, columns = np.linspace(0, 10, 14).round(), np.linspace(0, 14, 18).round()
    np.testing.assert_array_equal(
        stretched(axes, (17, 13)), axes[np.ix_(rows.astype(int), columns.astype(int))]
    )


def test_upright_objects_respond_to_horizontal_gradients(model):
    assert model.orientation_response.sum() == pytest.approx(1)
    assert set(np.argsort(model.orientation_response)[-2:]) == {0, 18}
    assert model.gradient_axis == 0
