"""Steer: estimate the roll, then run only the views that it calls for.

The upright view knows best what the objects are, and a quarter turn knows best where their boxes
end, since only a quarter turn carries a box back without loosening it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rotbench.detections import Detections
from rotbench.geometry import box_iou, normalise, signed
from rotbench.methods import orientation
from rotbench.methods.base import TTA_NMS_IOU, Method, Outcome
from rotbench.methods.probe import ANGLES, Probe, likeliest
from rotbench.methods.scene import Request, Shot
from rotbench.methods.views import Views

_QUARTERS = (0, 90, 180, 270)
_MOST_PASSES = 4


@dataclass(frozen=True)
class Tuning:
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
class Course:
    """The views to run, each as the turn that is applied to the image."""

    angle: float
    quarters: dict[float, float]
    """With the factor on each one's scores."""
    upright: float | None


def set_course(probabilities: np.ndarray, tuning: Tuning) -> Course:
    probabilities = probabilities * np.where(np.abs(signed(ANGLES)) <= 3, tuning.upright_prior, 1)
    probabilities = probabilities / probabilities.sum()
    angle, confidence = likeliest(probabilities)
    nearest = round(angle / 90) % 4
    # Angles just past 45 degrees from the nearest quarter turn are served by it as well.
    is_served = np.abs(signed(ANGLES - angle)) <= 25
    owners = np.where(is_served, nearest, (ANGLES + 45) // 90 % 4)
    shares = np.bincount(owners, probabilities, 4)
    quarters = {
        normalise(-quarter): float(share / shares.max()) ** tuning.doubt_power
        for quarter, share in zip(_QUARTERS, shares, strict=True)
        if share >= tuning.least_quarter_share
    }
    is_worthwhile = confidence >= tuning.least_confidence and len(quarters) < _MOST_PASSES
    is_level = abs(signed(angle - 90 * nearest)) <= tuning.level_within
    return Course(
        angle, quarters, normalise(-round(angle)) if is_worthwhile and not is_level else None
    )


def known_course(angle: float, tuning: Tuning) -> Course:
    nearest = 90 * round(angle / 90)
    is_level = abs(angle - nearest) <= tuning.level_within
    return Course(
        normalise(angle), {normalise(-nearest): 1.0}, None if is_level else normalise(-angle)
    )


def combine(course: Course, look: Callable[[float], Detections], tuning: Tuning) -> Detections:
    parts = [look(turn).weighted(factor) for turn, factor in course.quarters.items()]
    tight = parts[0] if len(parts) == 1 else Detections.join(parts).suppressed(TTA_NMS_IOU)
    return tight if course.upright is None else fuse(look(course.upright), tight, tuning)


def fuse(upright: Detections, tight: Detections, tuning: Tuning) -> Detections:
    """The upright view's detections, with their boxes drawn towards the tight ones."""
    ious = box_iou(upright.xyxy, tight.xyxy)
    agrees = ious > tuning.agreement_iou
    confirms = agrees & (upright.class_names[:, None] == tight.class_names)
    weights = agrees * ious**tuning.agreement_power * tight.scores.clip(0)
    totals = weights.sum(axis=1, keepdims=True)
    targets = np.where(totals > 0, weights @ tight.xyxy / np.maximum(totals, 1e-30), upright.xyxy)
    moved = upright.moved(upright.xyxy + tuning.pull * (targets - upright.xyxy))
    support = (confirms * ious * tight.scores).max(axis=1, initial=0)
    scores = (1 - tuning.support) * upright.scores + tuning.support * support
    unseen = tight[~confirms.any(axis=0)].weighted(tuning.unseen)
    return Detections.join([Detections(moved.xyxy, scores, upright.class_names), unseen])


class Steer(Method):
    def __init__(self, probe: Path | None, device: str | None, boxes: str) -> None:
        self.probe, self.device, self.boxes = Probe.load(probe), device, boxes
        self.tuning = Tuning()

    def _describe(self, views: Views) -> np.ndarray:
        return orientation.describe(
            orientation.scene_square(views.pixels, views.outline), self.device
        )

    def _course(self, shot: Shot) -> Course:
        if shot.known_angle is not None:
            return known_course(shot.known_angle, self.tuning)
        probabilities = self.probe.probabilities(shot.once("orientation", self._describe))
        return set_course(np.roll(probabilities, round(shot.turn)), self.tuning)

    def plan(self, shot: Shot) -> list[Request]:
        course = self._course(shot)
        return [
            shot.request(turn) for turn in (*course.quarters, course.upright) if turn is not None
        ]

    def run(self, shot: Shot) -> Outcome:
        course = self._course(shot)
        found = combine(course, lambda turn: shot.look(turn, self.boxes), self.tuning)
        return Outcome(found, course.angle)
