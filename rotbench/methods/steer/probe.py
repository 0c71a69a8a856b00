"""The orientation probe: from a scene's features to a probability for each angle."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from scipy.special import softmax

from rotbench.errors import RotbenchError
from rotbench.geometry import signed
from rotbench.methods.steer.orientation import FEATURES
from rotbench.system.files import write_bytes

SHIPPED = Path(__file__).with_name("probe.safetensors")
ANGLES = np.arange(360)
_HARMONICS = np.arange(1, 9)
_MARK = {"rotbench_probe": "1"}
_NEAR = 20

_phases = np.radians(ANGLES + 90 * np.arange(4)[:, None])[:, None] * _HARMONICS[:, None]
BASIS = np.concatenate([np.cos(_phases), np.sin(_phases)], axis=1) / np.tile(_HARMONICS, 2)[:, None]
"""Each turn's Fourier series over the image's angle, as (turn, coefficient, angle). The turns
share their weights, so a quarter turn of the image moves the answer by exactly 90 degrees."""


@dataclass(frozen=True)
class Probe:
    weights: np.ndarray
    """From features to Fourier coefficients."""
    made_from: str = ""
    """A fingerprint of the images that `calibrate` fitted it to."""

    def logits(self, features: np.ndarray) -> np.ndarray:
        return np.tensordot(features @ self.weights, BASIS, 2)

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        """For each whole degree, the probability that the image is turned by that much."""
        return softmax(self.logits(features), axis=-1)

    def errors(self, features: np.ndarray, angles: np.ndarray) -> np.ndarray:
        estimates = [likeliest(row)[0] for row in self.probabilities(features)]
        return np.abs(signed(estimates - angles))

    def save(self, path: Path) -> None:
        weights = np.ascontiguousarray(self.weights, np.float32)
        write_bytes(path, save({"weights": weights}, _MARK | {"made_from": self.made_from}))

    @classmethod
    def load(cls, path: Path | None = None) -> Self:
        try:
            with safe_open(path or SHIPPED, "np") as file:
                metadata = file.metadata() or {}
                is_marked = metadata.items() >= _MARK.items()
                weights = file.get_tensor("weights") if is_marked else np.zeros(0)
        except SafetensorError:
            weights = np.zeros(0)
        if weights.shape != (FEATURES, BASIS.shape[1]) or not np.isfinite(weights).all():
            raise RotbenchError(f"{path}: not a probe that `rotbench calibrate` wrote")
        return cls(weights, metadata.get("made_from", ""))


def likeliest(probabilities: np.ndarray) -> tuple[float, float]:
    """The middle of the likeliest stretch of angles, and the probability of being near it."""
    offsets = np.arange(-_NEAR, _NEAR + 1)
    stretches = probabilities[(ANGLES[:, None] + offsets) % 360]
    peak = int((stretches @ (_NEAR + 1 - np.abs(offsets))).argmax())
    mass = stretches[peak].sum()
    return float((peak + stretches[peak] @ offsets / mass) % 360), float(mass)
