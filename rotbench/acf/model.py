"""A trained detector for one class at 36 angles, and its folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from rotbench.acf import ANGLE_STEP, ANGLES, DEFAULT_METHOD
from rotbench.acf.forest import Forest, read_arrays, write_arrays
from rotbench.acf.window import LONGEST_SIDE, SHORTEST_SIDE, Window
from rotbench.errors import RotbenchError
from rotbench.system.files import read_json, write_json

FORMAT = 1
DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"


def trained_angles(symmetric: bool) -> range:
    """The angles that need training: quarter turns, and mirrors if allowed, give the rest."""
    return range(0, 45 if symmetric else 90, ANGLE_STEP)


@dataclass(frozen=True, eq=False)
class AcfModel:
    class_name: str
    window: Window
    symmetric: bool
    trained: dict[int, Forest]
    orientation_response: np.ndarray
    """The share of the gradient in each of 36 directions, on the upright training objects."""

    def forest(self, angle: int) -> Forest:
        """The forest for objects at one of the 36 angles."""
        quarters, rest = divmod(angle, 90)
        if rest in self.trained:
            return self.trained[rest].turned(quarters)
        return self.trained[90 - rest].mirrored().turned(quarters + 1)

    @property
    def gradient_axis(self) -> int:
        """The dominant gradient's axis on an upright object: 0, horizontal, for pedestrians."""
        return int(self.orientation_response.reshape(2, -1).sum(axis=0).argmax())

    def save(self, folder: Path | str) -> None:
        arrays = {"orientation_response": self.orientation_response}
        for angle, forest in self.trained.items():
            arrays |= forest.arrays(f"{angle}.")
        write_arrays(Path(folder, WEIGHTS_FILE), arrays)
        description = {
            "format": FORMAT,
            "kind": "acf",
            "classes": [self.class_name],
            "method": DEFAULT_METHOD,
            "boxes": "corners",
            "window": list(self.window.sides),
            "symmetric": self.symmetric,
        }
        write_json(Path(folder, DESCRIPTION_FILE), description, indent=2)

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        try:
            description = read_json(Path(folder, DESCRIPTION_FILE))
            return cls._checked(description, read_arrays(Path(folder, WEIGHTS_FILE)))
        except (OSError, RotbenchError) as error:
            raise RotbenchError(f"{folder} is not a usable ACF model: {error}") from error

    @classmethod
    def _checked(cls, description: Any, arrays: dict[str, np.ndarray]) -> Self:
        match description:
            case {"format": version} if version != FORMAT:
                raise RotbenchError(f"expected format {FORMAT}, got {version!r}")
            case {
                "kind": "acf",
                "classes": [str(class_name)],
                "window": [int(width), int(height)],
                "symmetric": bool(symmetric),
            }:
                window = Window(width, height)
            case _:
                raise RotbenchError("expected kind acf, one class, a window and symmetric")
        if not SHORTEST_SIDE <= min(window.sides) <= max(window.sides) <= LONGEST_SIDE:
            raise RotbenchError(f"window: expected sides of {SHORTEST_SIDE} to {LONGEST_SIDE}")
        trained = {
            angle: Forest.from_arrays(arrays, window.reach, f"{angle}.")
            for angle in trained_angles(symmetric)
        }
        if len({len(forest.votes) for forest in trained.values()}) != 1:
            raise RotbenchError("expected the same number of trees at every angle")
        response = arrays.get("orientation_response", np.empty(0))
        if response.shape != (len(ANGLES),):
            raise RotbenchError(f"orientation_response: expected {len(ANGLES)} numbers")
        return cls(class_name, window, symmetric, trained, response)
