"""The channels and the pyramid against their definitions."""

import cv2
import numpy as np
import pytest
from scipy.ndimage import convolve1d

from rotbench.acf.channels import aggregate_channels, gradients, to_luv
from rotbench.acf.pyramid import BYTE_GAINS, BYTE_OFFSETS, build_pyramid, resampled, smoothed_bytes


def blurred(planes, radius):
    weights = np.convolve(np.ones(radius + 1), np.ones(radius + 1)) / (radius + 1) ** 2
    return convolve1d(convolve1d(planes, weights, axis=0), weights, axis=1)


def plain_luv(image):
    return cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_LRGB2Luv)


def plain_gradients(luv):
    dy, dx = np.gradient(luv, axis=(0, 1))
    strongest = np.hypot(dx, dy).argmax(axis=2)[..., None]
    dx, dy = (np.take_along_axis(part, strongest, 2)[..., 0] for part in (dx, dy))
    return np.hypot(dx, dy), np.arctan2(dy, dx) / np.pi % 1


def plain_channels(image):
    luv = blurred(plain_luv(image) / 270, 1)
    magnitude, orientation = plain_gradients(luv)
    magnitude /= blurred(magnitude, 5) + 0.005
    lower, share = np.divmod(orientation * 6, 1)
    bins = [
        magnitude * ((lower % 6 == k) * (1 - share) + ((lower + 1) % 6 == k) * share)
        for k in range(6)
    ]
    planes = np.dstack([luv * 270, magnitude, *bins])
    return planes.reshape(len(planes) // 4, 4, -1, 4, 10).mean(axis=(1, 3))


def test_luv_is_opencvs(rng):
    image = rng.integers(0, 256, (1, 5000, 3), np.uint8)
    image[0, :256] = np.arange(256)[:, None]
    luv = to_luv(*np.ascontiguousarray(image[0].T))
    np.testing.assert_allclose(luv.T, plain_luv(image)[0], atol=0.05)


def test_gradients_follow_the_strongest_colour(rng):
    luv = rng.random((20, 24, 3), np.float32)
    magnitude, orientation = gradients(np.ascontiguousarray(luv.transpose(2, 0, 1)))
    expected_magnitude, expected_orientation = plain_gradients(luv)
    np.testing.assert_allclose(magnitude, expected_magnitude, rtol=1e-5)
    assert np.abs((orientation - expected_orientation + 0.5) % 1 - 0.5).max() * 180 < 0.04


def test_channels_match_their_definition(photo):
    difference = np.abs(aggregate_channels(photo) - plain_channels(photo))
    assert difference[..., :3].max() < 0.05
    # Where two colours all but tie, rounding can pick the other's orientation.
    assert np.quantile(difference[..., 3:], 0.99) < 0.002


def test_bytes_are_smoothed_scaled_clipped_and_padded(rng):
    cells = rng.normal(1, 2, (7, 9, 10)).astype(np.float32)
    gains = BYTE_GAINS.astype(np.float32)
    expected = (blurred(cells, 1) * gains + BYTE_OFFSETS).clip(0, 255)
    expected = np.pad(expected, ((3, 3), (3, 3), (0, 0)), "edge")
    np.testing.assert_allclose(smoothed_bytes(cells, gains, BYTE_OFFSETS, 3), expected, atol=0.501)


def test_resampling_scales_gradients_by_the_power_law_and_leaves_colour():
    real = np.ones((16, 16, 10), np.float32)
    expected = BYTE_GAINS * np.repeat([1, 0.75**-0.116], [3, 7]) + BYTE_OFFSETS
    np.testing.assert_allclose(resampled(real, (12, 12))[5, 5], expected, atol=0.501)


def test_bands_leave_no_seam(photo):
    level = build_pyramid(photo, (16, 40), padding=0)[0]
    whole = resampled(aggregate_channels(photo), level.size)
    assert np.abs(level.cells.astype(int) - whole).max() <= 1


def test_pyramid_has_eight_scales_an_octave_down_to_the_object(photo):
    pyramid = build_pyramid(photo, (16, 40), padding=2)
    assert [level.size for level in pyramid[::8]] == [(24, 40), (12, 20), (6, 10)]
    assert len(pyramid) == 18


@pytest.mark.parametrize("shape", [(1, 1), (10, 500), (30, 20)])
def test_an_image_too_small_for_the_object_has_no_levels(shape):
    assert build_pyramid(np.zeros((*shape, 3), np.uint8), (16, 40), padding=2) == []
