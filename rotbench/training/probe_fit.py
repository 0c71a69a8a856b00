"""Fitting the orientation probe. Turning an upright photo gives its label for free."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax

from rotbench.geometry import Rotation, signed
from rotbench.geometry.rotation import size_of
from rotbench.images import read_image
from rotbench.methods.scaled_image import ScaledImage, content_outline
from rotbench.methods.steer import orientation
from rotbench.methods.steer.probe import ANGLES, BASIS, Probe, likeliest
from rotbench.system.processes import progress
from rotbench.system.threads import ahead

_WORKING_SIDE = 512
# Few photos are level to within this many degrees.
_LABEL_SPREAD = 4.0
_FOLDS = 4
_PENALTIES = (30, 300, 3000)


@dataclass(frozen=True)
class Examples:
    features: np.ndarray
    angles: np.ndarray
    photos: np.ndarray
    """Which photo each example shows, so that none is on both sides of a split."""

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.features[rows], self.angles[rows], self.photos[rows])


def make_examples(
    photos: Sequence[Path], copies: int, probe: Probe, seed: int = 0, device: str | None = None
) -> Examples:
    """So many turned copies of each photo, as `probe` sees them."""

    def squares(path: Path) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng([seed, zlib.crc32(path.name.encode(errors="replace"))])
        image, angles = working_copy(path), random.uniform(0, 360, copies)
        parts = [image, *(varied(image, random) for _ in range(copies - 1))]
        return np.array(list(map(turned_square, parts, angles, strict=True))), angles

    # Filled in place: small arrays kept among the encoder's large ones fragment the heap.
    features = np.zeros((len(photos), copies, len(probe.weights)), np.float32)
    angles = np.zeros((len(photos), copies))
    for number, made in enumerate(progress(ahead(squares, photos), len(photos), "features")):
        features[number] = probe.features(orientation.describe(made[0], probe.layers, device))
        angles[number] = made[1]
    numbers = np.repeat(np.arange(len(photos)), copies)
    return Examples(features.reshape(len(numbers), -1), angles.ravel(), numbers)


def working_copy(path: Path) -> np.ndarray:
    image = read_image(path)
    return ScaledImage(image, min(1, _WORKING_SIDE / max(size_of(image)))).pixels


def varied(image: np.ndarray, random: np.random.Generator, least: float = 0.6) -> np.ndarray:
    """A square part of at least this share of the short side, mirrored half the time."""
    side = max(1, round(min(size_of(image)) * random.uniform(least, 1)))
    left, top = (random.integers(length - side + 1) for length in size_of(image))
    part = image[top : top + side, left : left + side]
    return np.ascontiguousarray(part[:, :: random.choice([-1, 1])])


def turned_square(image: np.ndarray, angle: float) -> np.ndarray:
    turned = Rotation.of(angle, size_of(image)).image(image)
    return orientation.scene_square(turned, content_outline(turned))


def fit(examples: Examples, prior: Probe) -> Probe:
    """A probe that stays near `prior`. Cross-validation sets how near, and how sure it may be.

    It takes every scene to have one up, since its examples do.
    """
    folds = examples.photos % _FOLDS
    labels = angle_labels(examples.angles)
    trials = []
    for penalty in _PENALTIES:
        logits = np.zeros(labels.shape)
        for fold in np.unique(folds):
            probe = _solve(examples[folds != fold], penalty, prior)
            logits[folds == fold] = probe.logits(examples.features[folds == fold])
        best = minimize_scalar(lambda s, z=logits: _loss(s * z, labels), bounds=(0, 3))
        trials.append((best.fun, penalty, best.x))
    _, penalty, sharpness = min(trials)
    weights = sharpness * _solve(examples, penalty, prior).weights
    return replace(prior, weights=weights, kind_weights=None)


def angle_labels(angles: np.ndarray) -> np.ndarray:
    """(N, 360): a probability for each whole degree."""
    return softmax(
        np.cos(np.radians(ANGLES - angles[:, None])) / np.radians(_LABEL_SPREAD) ** 2, axis=1
    )


def _loss(logits: np.ndarray, labels: np.ndarray) -> float:
    return float(-(labels * log_softmax(logits, axis=1)).sum())


def _solve(examples: Examples, penalty: float, prior: Probe) -> Probe:
    """Logistic regression over the angles, on features scaled by their spread."""
    features, labels = examples.features, angle_labels(examples.angles)
    spread = features.std(axis=0) + 1e-2
    scaled = features / spread
    start = prior.logits(features)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logits = start + scaled @ flat.reshape(len(spread), -1).astype(np.float32) @ BASIS
        gradient = scaled.T @ ((softmax(logits, axis=1) - labels) @ BASIS.T).astype(np.float32)
        return _loss(logits, labels) + penalty * flat @ flat, gradient.ravel() + 2 * penalty * flat

    zeros = np.zeros(prior.weights.size)
    solved = minimize(objective, zeros, jac=True, method="L-BFGS-B", options={"maxiter": 60}).x
    return replace(prior, weights=prior.weights + solved.reshape(len(spread), -1) / spread[:, None])


def error_summary(probe: Probe, examples: Examples) -> dict[str, float]:
    """Of one look at each example. Steer takes a second where the first is unsure."""
    estimates = [likeliest(row)[0] for row in softmax(probe.logits(examples.features), axis=1)]
    errors = np.abs(signed(estimates - examples.angles))
    return {
        "median error": float(np.median(errors)),
        "within 22.5 (%)": 100 * float((errors <= 22.5).mean()),
        "within 45 (%)": 100 * float((errors <= 45).mean()),
    }
