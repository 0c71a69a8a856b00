"""Boosted trees of depth 2 for one angle, and the other angles that symmetry gives."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from rotbench.acf.channels import CHANNELS, FIRST_ORIENTATION, ORIENTATIONS
from rotbench.errors import RotbenchError
from rotbench.system.files import write_bytes

_LAYOUT = {"features": ((3, 3), "int16"), "thresholds": ((3,), "uint8"), "votes": ((4,), "float32")}


@dataclass(frozen=True, eq=False)
class Forest:
    """Each tree has a root and its low and high child. A byte above the threshold goes high."""

    features: np.ndarray
    """Trees x 3 nodes x (row, column, channel), counted from the window's centre."""
    thresholds: np.ndarray
    """Trees x 3 nodes."""
    votes: np.ndarray
    """Trees x 4 leaves."""

    def mirrored(self) -> Self:
        """The forest for the left-right mirror image."""
        row, column, channel = np.moveaxis(self.features, -1, 0)
        features = [row, -1 - column, _moved_orientations(channel, sign=-1)]
        return replace(self, features=np.stack(features, axis=-1))

    def turned(self, quarters: int) -> Self:
        """The forest for `np.rot90(image, quarters)`."""
        row, column, channel = np.moveaxis(self.features, -1, 0)
        for _ in range(quarters % 4):
            row, column = -1 - column, row
            channel = _moved_orientations(channel, shift=ORIENTATIONS // 2)
        return replace(self, features=np.stack([row, column, channel], axis=-1))

    def arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        return {prefix + name: getattr(self, name) for name in _LAYOUT}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], reach: int, prefix: str = "") -> Self:
        """Checked in full, because the cascade reads wherever a feature points."""
        trees = np.shape(arrays.get(prefix + "votes", 0))[:1]
        for name, (shape, dtype) in _LAYOUT.items():
            array = arrays.get(prefix + name, np.empty(0))
            if not array.size or array.shape != trees + shape or array.dtype != dtype:
                raise RotbenchError(f"{prefix}{name}: expected {dtype} of shape {shape} per tree")
        forest = cls(*(arrays[prefix + name] for name in _LAYOUT))
        lowest, beyond = (-reach, -reach, 0), (reach, reach, CHANNELS)
        if ((forest.features < lowest) | (forest.features >= beyond)).any():
            raise RotbenchError(f"{prefix}features: some lie outside the window")
        if not np.isfinite(forest.votes).all():
            raise RotbenchError(f"{prefix}votes: expected finite numbers")
        return forest


def _moved_orientations(channel: np.ndarray, sign: int = 1, shift: int = 0) -> np.ndarray:
    moved = FIRST_ORIENTATION + (sign * (channel - FIRST_ORIENTATION) + shift) % ORIENTATIONS
    return np.where(channel < FIRST_ORIENTATION, channel, moved)


def write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    write_bytes(path, save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        return load_file(path)
    except (OSError, SafetensorError, TypeError) as error:
        raise RotbenchError(f"cannot read {path}: {error}") from error
