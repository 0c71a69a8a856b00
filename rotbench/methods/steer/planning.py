"""Which views a roll calls for."""

from dataclasses import dataclass

import numpy as np

from rotbench.geometry import normalise, signed
from rotbench.methods.steer.probe import ANGLES, likeliest

_QUARTERS = (0, 90, 180, 270)
_MOST_PASSES = 4


@dataclass(frozen=True)
class Constants:
    """`scripts/tune_steer.py` searches for these on training images."""

    upright_prior: float = 8.0
    """Real images are level more often than not, so angles near 0 count this much more."""
    level_within: float = 6.0
    """Degrees from a quarter turn within which that turn is the upright view too."""
    least_quarter_share: float = 0.05
    """A quarter turn is run if it is at least this likely to be the nearest one."""
    doubt_power: float = 0.2
    """A quarter turn's scores are scaled by its relative likelihood, to this power."""
    least_confidence: float = 0.5
    """Below this, the estimated upright view is not worth its pass."""
    agreement_iou: float = 0.5
    agreement_power: float = 8.0
    pull: float = 0.85
    """How far a box moves towards the quarter turn's boxes that agree with it."""
    support: float = 0.15
    """How much of a score depends on a quarter turn finding the same thing."""
    unseen: float = 0.5
    """The factor on what only a quarter turn found."""
    tiled_pull: float = 0.6
    """`pull`, where a fixed input has shrunk the quarter turn more than the upright view."""
    tile_iou: float = 0.6
    """Boxes of a view and its tiles that overlap this much are averaged."""


@dataclass(frozen=True)
class ViewPlan:
    """The views to run, each as the turn that is applied to the image."""

    angle: float
    quarters: dict[float, float]
    """With the factor on each one's scores."""
    upright: float | None


def choose_views(probabilities: np.ndarray, constants: Constants) -> ViewPlan:
    probabilities = probabilities * np.where(
        np.abs(signed(ANGLES)) <= 3, constants.upright_prior, 1
    )
    probabilities = probabilities / probabilities.sum()
    angle, confidence = likeliest(probabilities)
    nearest = round(angle / 90) % 4
    # Angles just past 45 degrees from the nearest quarter turn are served by it as well.
    is_served = np.abs(signed(ANGLES - angle)) <= 25
    owners = np.where(is_served, nearest, (ANGLES + 45) // 90 % 4)
    shares = np.bincount(owners, probabilities, 4)
    quarters = {
        normalise(-quarter): float(share / shares.max()) ** constants.doubt_power
        for quarter, share in zip(_QUARTERS, shares, strict=True)
        if share >= constants.least_quarter_share
    }
    is_worthwhile = confidence >= constants.least_confidence and len(quarters) < _MOST_PASSES
    is_level = abs(signed(angle - 90 * nearest)) <= constants.level_within
    return ViewPlan(
        angle, quarters, normalise(-round(angle)) if is_worthwhile and not is_level else None
    )


def views_for_known_roll(angle: float, constants: Constants) -> ViewPlan:
    nearest = 90 * round(angle / 90)
    is_level = abs(angle - nearest) <= constants.level_within
    return ViewPlan(
        normalise(angle), {normalise(-nearest): 1.0}, None if is_level else normalise(-angle)
    )
