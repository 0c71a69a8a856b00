"""The orientation probe: from a scene's tokens to a probability for each angle."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from scipy.special import softmax

from rotbench.errors import RotbenchError
from rotbench.methods.steer.orientation import PLACES, WIDTH
from rotbench.system.files import write_bytes

SHIPPED = Path(__file__).with_name("probe.safetensors")
ANGLES = np.arange(360)
# Later layers know what things are, and earlier ones more exactly how they lean.
LAYERS = (8, 10)
KINDS = ("one up", "overhead", "directionless")
_HARMONICS = np.arange(1, 9)
_NEAR = 20

_phases = np.radians(ANGLES) * _HARMONICS[:, None]
BASIS = np.concatenate([np.cos(_phases), np.sin(_phases)]) / np.tile(_HARMONICS, 2)[:, None]
"""(coefficients, 360): a Fourier series over the angle."""


@dataclass(frozen=True, eq=False)
class Probe:
    patch_weights: np.ndarray
    """From a patch's tokens, its x and y, and 1, to hidden units. How a patch shows its lean
    depends on what it shows, which no linear map of the mean token can follow."""
    weights: np.ndarray
    """From `features` to Fourier coefficients."""
    kind_weights: np.ndarray | None = None
    """From `features` to the logits of `KINDS`. Without them, every scene has one up."""
    layers: tuple[int, ...] = LAYERS
    needs_every_turn: bool = False
    """Whether its answer means something only as the mean over four quarter turns."""
    made_from: str = ""
    """A fingerprint of the images that `calibrate` fitted it to."""

    def features(self, tokens: np.ndarray) -> np.ndarray:
        """(N, F): each layer's class token and mean patch, and then the mean hidden units."""
        patches = tokens[:, 1:]
        pooled = np.stack([tokens[:, 0], patches.mean(axis=1)], axis=2).reshape(len(tokens), -1)
        by_token, by_place, bias = np.split(self.patch_weights, [-3, -1])
        hidden = _product(patches.reshape(*patches.shape[:2], -1), by_token)
        hidden = hidden + PLACES @ by_place + bias
        return np.hstack([pooled, hidden.clip(0).mean(axis=1)], dtype=np.float32)

    def logits(self, features: np.ndarray) -> np.ndarray:
        """(N, 360): for each whole degree, that the square is turned by that much."""
        return features @ self.weights @ BASIS

    def kinds(self, features: np.ndarray) -> np.ndarray:
        """The probability of each of `KINDS`, from (N, F) features of one scene."""
        if self.kind_weights is None:
            return np.array([1.0, 0, 0])
        return softmax(features.mean(axis=0) @ self.kind_weights)

    def save(self, path: Path) -> None:
        arrays = {
            name: np.ascontiguousarray(values, np.float32)
            for name, values in vars(self).items()
            if isinstance(values, np.ndarray)
        }
        write_bytes(path, save(arrays, {"rotbench_probe": "2", "made_from": self.made_from}))

    @classmethod
    def load(cls, path: Path | None = None) -> Self:
        try:
            with safe_open(path or SHIPPED, "np") as file:
                metadata = file.metadata() or {}
                arrays = {name: file.get_tensor(name) for name in list(file.keys())}
            version, made_from = metadata["rotbench_probe"], metadata.get("made_from", "")
            if version == "1":
                # It has no hidden units, and its logits were summed over the turns.
                no_units = np.zeros((3 * WIDTH + 3, 0), np.float32)
                probe = cls(no_units, 4 * arrays["weights"], None, (8, 10, 12), True, made_from)
            else:
                probe = cls(**arrays, made_from=made_from)
            if version in ("1", "2") and probe._is_sound():
                return probe
        except SafetensorError, KeyError, TypeError, ValueError:
            pass
        raise RotbenchError(f"{path}: not a probe that `rotbench calibrate` wrote")

    def _is_sound(self) -> bool:
        features = self.features(np.ones((1, 1 + len(PLACES), len(self.layers), WIDTH), np.float32))
        return bool(np.isfinite(self.logits(features).sum() + self.kinds(features).sum()))


def _product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """On torch's threads. NumPy's would spin afterwards, and halve the next network's speed."""
    left, right = (torch.from_numpy(np.require(one, np.float32, "W")) for one in (first, second))
    return (left @ right).numpy()


def likeliest(probabilities: np.ndarray) -> tuple[float, float]:
    """The middle of the likeliest stretch of angles, and the probability of being near it."""
    offsets = np.arange(-_NEAR, _NEAR + 1)
    stretches = probabilities[(ANGLES[:, None] + offsets) % 360]
    peak = int((stretches @ (_NEAR + 1 - np.abs(offsets))).argmax())
    mass = stretches[peak].sum()
    return float((peak + stretches[peak] @ offsets / mass) % 360), float(mass)
