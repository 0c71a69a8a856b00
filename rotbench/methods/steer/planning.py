"""Which views a roll calls for."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rotbench.geometry import normalise, signed
from rotbench.methods.steer.probe import ANGLES, likeliest

# The turns that undo rolls of 0, 90, 180 and 270 degrees.
_TURNS = (0.0, 270.0, 180.0, 90.0)
# If the probe gives every quarter turn this share, it knows nothing, and all four are run.
_EVEN_SHARE = 1 / 6


@dataclass(frozen=True)
class Constants:
    """`scripts/tune_steer.py` searches for these on training images."""

    sure_enough: tuple[float, ...] = (0.6, 0.3)
    """The confidence in the roll at which the probe stops, after its first look and its second."""
    least_one_up: float = 0.9
    least_direction: float = 0.65
    """A scene is directionless if the probability of one up, and the confidence in a roll, are
    both below these."""
    upright_prior: float = 30.0
    """Real images are level more often than not, so angles near 0 count this much more."""
    level_within: float = 10.0
    """Degrees from level within which the image itself is the upright view."""
    quarter_within: float = 6.0
    """The same from the other quarter turns."""
    second_quarter_from: float = 41.0
    """Degrees from the nearest quarter turn at which the next one is run as well."""
    sureness_power: float = 1.0
    """How much a quarter turn's odds depend on how sure the detector is in it."""
    coverage: float = 0.8
    """Quarter turns are run, likeliest first, until the nearest is this likely to be among them."""
    doubt_power: float = 0.2
    """A quarter turn's scores are scaled by its relative likelihood, to this power."""
    least_confidence: float = 0.5
    """Below this, the estimated upright view is not worth its pass."""
    agreement_iou: float = 0.5
    agreement_power: float = 8.0
    pull: float = 0.85
    """How far a box moves towards the quarter turn's boxes that agree with it."""
    support: float = 0.05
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

    @property
    def turns(self) -> list[float]:
        return [turn for turn in (*self.quarters, self.upright) if turn is not None]


def with_prior(probabilities: np.ndarray, constants: Constants) -> np.ndarray:
    weights = probabilities * np.where(np.abs(signed(ANGLES)) <= 3, constants.upright_prior, 1)
    return weights / weights.sum()


def choose_views(
    probabilities: np.ndarray, constants: Constants, sureness: Mapping[float, float] | None = None
) -> ViewPlan:
    """`sureness` is the detector's in each quarter turn of an earlier plan, which this refines."""
    unweighted, probabilities = probabilities, with_prior(probabilities, constants)
    owners = _serving_quarters(likeliest(probabilities)[0])
    is_unknown = np.bincount(owners, unweighted, 4).min() > _EVEN_SHARE * unweighted.sum()
    if sureness:
        factors = np.array([sureness.get(turn, 0) for turn in _TURNS]) / max(sureness.values())
        probabilities = probabilities * factors[owners] ** constants.sureness_power
        probabilities /= probabilities.sum()
    angle, confidence = likeliest(probabilities)
    shares = np.bincount(owners, probabilities, 4)
    nearest = round(angle / 90) % 4
    tilt = signed(angle - 90 * nearest)
    likelier = (shares * (shares > shares[:, None])).sum(axis=1)
    is_run = (likelier < constants.coverage) | is_unknown
    if abs(tilt) >= constants.second_quarter_from:
        second = (nearest + int(np.sign(tilt))) % 4
        shares[second], is_run[second] = shares[nearest], True
    quarters = {
        turn: float(share / shares.max()) ** constants.doubt_power
        for turn, share, is_wanted in zip(_TURNS, shares, is_run, strict=True)
        if (turn in sureness if sureness else is_wanted)
    }
    is_worthwhile = confidence >= constants.least_confidence and _is_oblique(angle, constants)
    return ViewPlan(angle, quarters, normalise(-round(angle)) if is_worthwhile else None)


def _serving_quarters(likeliest_angle: float) -> np.ndarray:
    """For each whole degree of roll, which of `_TURNS` would show it best."""
    # Angles just past 45 degrees from the nearest quarter turn are served by it as well.
    is_served = np.abs(signed(ANGLES - likeliest_angle)) <= 25
    return np.where(is_served, round(likeliest_angle / 90), (ANGLES + 45) // 90) % 4


def _is_oblique(angle: float, constants: Constants) -> bool:
    nearest = round(angle / 90)
    within = constants.quarter_within if nearest % 4 else constants.level_within
    return abs(angle - 90 * nearest) > within


def views_for_known_roll(angle: float, constants: Constants) -> ViewPlan:
    upright = normalise(-angle) if _is_oblique(angle, constants) else None
    return ViewPlan(normalise(angle), {_TURNS[round(angle / 90) % 4]: 1.0}, upright)
