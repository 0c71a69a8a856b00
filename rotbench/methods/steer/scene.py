"""What steer makes of a picture before it runs the detector."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from rotbench.geometry import signed
from rotbench.methods.steer.planning import Constants, with_prior
from rotbench.methods.steer.probe import Probe, likeliest


@dataclass(frozen=True, eq=False)
class Scene:
    kind: str
    """One of `SCENES`."""
    probabilities: np.ndarray
    """(360,): for each whole degree, that the picture is rolled so far counter-clockwise."""
    is_doubtful: bool = False
    """Whether a directionless scene may yet have one up, which the probe could not read."""

    @property
    def angle(self) -> float:
        """The likeliest roll, in degrees."""
        return likeliest(self.probabilities)[0]

    @property
    def confidence(self) -> float:
        """The probability that the roll is within 20 degrees of `angle`."""
        return likeliest(self.probabilities)[1]


def read_scene(
    probe: Probe, features_at: Callable[[int], np.ndarray], constants: Constants
) -> Scene:
    """`features_at` is a look at the picture, so many quarter turns on. Doubt buys more looks."""
    looks, logits = [], []
    stops = [np.inf] * 4 if probe.needs_every_turn else [*constants.sure_enough, 0]
    for quarters, enough in enumerate(stops):
        looks.append(features_at(quarters))
        logits.append(np.roll(probe.logits(looks[-1]), -90 * quarters))
        probabilities = softmax(np.mean(logits, axis=0))
        one_up, overhead, _ = probe.kinds(np.array(looks))
        angle, confidence = likeliest(with_prior(probabilities, constants))
        if confidence >= enough:
            break
    if overhead > 0.5:
        return Scene("overhead", probabilities)
    # Without the prior, which would make any scene look level.
    is_vague = likeliest(probabilities)[1] < constants.least_direction
    if one_up < 0.5 or (one_up < constants.least_one_up and is_vague):
        return Scene("directionless", probabilities, is_doubtful=one_up >= 0.5)
    return Scene(rolled_kind(angle, constants), probabilities)


def rolled_kind(angle: float, constants: Constants) -> str:
    return "level" if abs(signed(angle)) <= constants.level_within else "rolled"
