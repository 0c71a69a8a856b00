"""Generated scenes of lollipops on clutter, and a small model trained on them."""

import cv2
import numpy as np
import pytest

from rotbench.acf.training import Example, Recipe, train_acf


def lollipop_scene(seed: int) -> Example:
    rng = np.random.default_rng(seed)
    image = cv2.resize(rng.integers(60, 160, (6, 7, 3), np.uint8), (144, 128))
    for _ in range(6):
        start, end = rng.integers(0, 140, (2, 2)).tolist()
        cv2.line(image, start, end, rng.integers(40, 200, 3).tolist(), 2)
    half = int(rng.integers(20, 28))
    x, y, radius = int(rng.integers(40, 104)), int(rng.integers(40, 88)), half // 3
    cv2.rectangle(
        image, (x - half // 5, y - half // 2), (x + half // 5, y + half), (10, 10, 10), -1
    )
    cv2.circle(image, (x, y - half + radius), radius, (250, 220, 40), -1)
    box = np.array([[x - radius, y - half, x + radius + 1, y + half + 1]], float)
    return Example(lambda: image, box, np.empty((0, 4)))


@pytest.fixture(scope="session")
def examples():
    return [lollipop_scene(seed) for seed in range(16)]


@pytest.fixture(scope="session")
def unseen():
    return lollipop_scene(100)


@pytest.fixture(scope="session")
def model(examples):
    recipe = Recipe((8, 32), positives=200, negatives=400, kept_negatives=800, views=32)
    return train_acf(examples, "lollipop", recipe=recipe)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def photo(rng):
    """Smooth colours with some noise: gradients in every direction."""
    smooth = cv2.resize(rng.integers(0, 236, (20, 12, 3), np.uint8), (96, 160))
    return smooth + rng.integers(0, 20, smooth.shape, np.uint8)
