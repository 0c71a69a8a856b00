"""Fitting the orientation probe. Turning an upright photo gives its label for free."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax

from rotbench.geometry import Rotation
from rotbench.geometry.rotation import size_of
from rotbench.images import read_image
from rotbench.methods.scaled_image import ScaledImage, content_outline
from rotbench.methods.steer import orientation
from rotbench.methods.steer.probe import ANGLES, BASIS, Probe
from rotbench.system.processes import progress
from rotbench.system.threads import ahead

_WORKING_SIDE = 512
# Few photos are level to within this many degrees.
_LABEL_SPREAD = 4.0
_FOLDS = 4
_PENALTIES = (300, 1000, 3000)


@dataclass(frozen=True)
class Examples:
    features: np.ndarray
    angles: np.ndarray
    photos: np.ndarray
    """Which photo each example shows, so that none is on both sides of a split."""

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.features[rows], self.angles[rows], self.photos[rows])


def make_examples(
    photos: Sequence[tuple[Path, int]], seed: int = 0, device: str | None = None
) -> Examples:
    """So many turned copies of each photo. Copies after the first are also cropped and mirrored."""

    def squares(number: int) -> list[tuple[np.ndarray, float, int]]:
        path, copies = photos[number]
        random = np.random.default_rng([seed, zlib.crc32(path.name.encode(errors="replace"))])
        image = read_image(path)
        image = ScaledImage(image, min(1, _WORKING_SIDE / max(size_of(image)))).pixels
        results = []
        for copy in range(copies):
            angle, part = random.uniform(0, 360), _varied(image, copy, random)
            turned = Rotation.of(angle, size_of(part)).image(part)
            results.append(
                (orientation.scene_square(turned, content_outline(turned)), angle, number)
            )
        return results

    # Filled in place: small arrays kept among the encoder's large ones fragment the heap.
    count = sum(copies for _, copies in photos)
    features = np.zeros((count, 4, orientation.FEATURES), np.float32)
    examples = Examples(features, np.zeros(count), np.zeros(count, int))
    made = progress(ahead(squares, range(len(photos))), len(photos), "features")
    for row, (square, angle, number) in enumerate(chain.from_iterable(made)):
        features[row] = orientation.describe(square, device)
        examples.angles[row], examples.photos[row] = angle, number
    return examples


def _varied(image: np.ndarray, copy: int, random: np.random.Generator) -> np.ndarray:
    if copy == 0:
        return image
    side = max(1, round(min(size_of(image)) * random.uniform(0.6, 1)))
    left, top = (random.integers(length - side + 1) for length in size_of(image))
    return np.ascontiguousarray(image[top : top + side, left : left + side][:, :: (-1) ** copy])


def fit(examples: Examples, prior: Probe | None = None) -> Probe:
    """A probe that stays near `prior`. Cross-validation sets how near, and how sure it may be."""
    folds = examples.photos % _FOLDS
    labels = _labels(examples.angles)
    trials = []
    for penalty in _PENALTIES:
        logits = np.zeros(labels.shape)
        for fold in np.unique(folds):
            probe = _solve(examples[folds != fold], penalty, prior)
            logits[folds == fold] = probe.logits(examples.features[folds == fold])
        best = minimize_scalar(lambda s, z=logits: _loss(s * z, labels), bounds=(0, 3))
        trials.append((best.fun, penalty, best.x))
    _, penalty, sharpness = min(trials)
    return Probe(sharpness * _solve(examples, penalty, prior).weights)


def _labels(angles: np.ndarray) -> np.ndarray:
    return softmax(
        np.cos(np.radians(ANGLES - angles[:, None])) / np.radians(_LABEL_SPREAD) ** 2, axis=1
    )


def _loss(logits: np.ndarray, labels: np.ndarray) -> float:
    return float(-(labels * log_softmax(logits, axis=1)).sum())


def _solve(examples: Examples, penalty: float, prior: Probe | None) -> Probe:
    """Logistic regression over the angles, on features scaled by how much turning moves them."""
    features, labels = examples.features, _labels(examples.angles)
    spread = features.std(axis=1).mean(axis=0) + 1e-3
    scaled = (features / spread).reshape(-1, len(spread))
    start = prior.logits(features) if prior else 0

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(len(spread), -1).astype(np.float32)
        logits = start + np.tensordot((scaled @ weights).reshape(len(labels), 4, -1), BASIS, 2)
        pull = np.tensordot(softmax(logits, axis=1) - labels, BASIS, (1, 2))
        gradient = scaled.T @ pull.reshape(len(scaled), -1).astype(np.float32)
        return _loss(logits, labels) + penalty * flat @ flat, gradient.ravel() + 2 * penalty * flat

    zeros = np.zeros(len(spread) * BASIS.shape[1])
    solved = minimize(objective, zeros, jac=True, method="L-BFGS-B", options={"maxiter": 40}).x
    return Probe(
        solved.reshape(len(spread), -1) / spread[:, None] + (prior.weights if prior else 0)
    )


def error_summary(errors: np.ndarray) -> dict[str, float]:
    return {
        "median error": float(np.median(errors)),
        "within 22.5 (%)": 100 * float((errors <= 22.5).mean()),
        "within 45 (%)": 100 * float((errors <= 45).mean()),
    }
