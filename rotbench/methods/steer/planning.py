"""Which views a roll calls for, and how their detections are fused.

The upright view knows best what the objects are, and a quarter turn knows best where their boxes
end, since only a quarter turn carries a box back without loosening it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rotbench.detections import Detections
from rotbench.geometry import box_iou, normalise, signed
from rotbench.methods.steer.probe import ANGLES, likeliest
from rotbench.methods.tta import NMS_IOU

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


def combine(
    plan: ViewPlan, detect_at: Callable[[float], Detections], constants: Constants
) -> Detections:
    parts = [_weighted(detect_at(turn), factor) for turn, factor in plan.quarters.items()]
    tight = parts[0] if len(parts) == 1 else Detections.join(parts).suppressed(NMS_IOU)
    return tight if plan.upright is None else fuse(detect_at(plan.upright), tight, constants)


def fuse(upright: Detections, tight: Detections, constants: Constants) -> Detections:
    """The upright view's detections, with their boxes drawn towards the tight ones."""
    ious = box_iou(upright.xyxy, tight.xyxy)
    agrees = ious > constants.agreement_iou
    confirms = agrees & (upright.class_names[:, None] == tight.class_names)
    weights = agrees * ious**constants.agreement_power * tight.scores.clip(0)
    totals = weights.sum(axis=1, keepdims=True)
    targets = np.where(totals > 0, weights @ tight.xyxy / np.maximum(totals, 1e-30), upright.xyxy)
    # An oriented box comes back exactly, so it has nothing to gain.
    pull = constants.pull if upright.corners is None else 0
    boxes = upright.xyxy + pull * (targets - upright.xyxy)
    support = (confirms * ious * tight.scores).max(axis=1, initial=0)
    scores = (1 - constants.support) * upright.scores + constants.support * support
    unseen = _weighted(tight[~confirms.any(axis=0)], constants.unseen)
    return Detections.join([upright.replaced(xyxy=boxes, scores=scores), unseen])


def _weighted(found: Detections, factor: float) -> Detections:
    return found.replaced(scores=found.scores * factor)
