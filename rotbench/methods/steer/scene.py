"""What steer makes of a picture before it runs the detector."""

from dataclasses import dataclass

import numpy as np

from rotbench.methods.steer.probe import likeliest


@dataclass(frozen=True, eq=False)
class Scene:
    kind: str
    """One of `SCENES`."""
    probabilities: np.ndarray
    """(360,): for each whole degree, that the picture is rolled so far counter-clockwise."""

    @property
    def angle(self) -> float:
        """The likeliest roll, in degrees."""
        return likeliest(self.probabilities)[0]

    @property
    def confidence(self) -> float:
        """The probability that the roll is within 20 degrees of `angle`."""
        return likeliest(self.probabilities)[1]
