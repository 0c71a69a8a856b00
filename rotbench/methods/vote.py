"""`voteN`: views round the circle, merged by agreement."""

import re

import numpy as np

from rotbench.detections import Detections
from rotbench.detector import Detector
from rotbench.geometry import around_circle
from rotbench.methods.agreement import Boxes, Groups, nearest_boxes, with_repeats_lowered
from rotbench.methods.method import Method, MethodOptions, refuse_angle_search
from rotbench.methods.tta import view_count
from rotbench.methods.views import Views

# An oblique view's upright box is a guess, so it counts for little beside a quarter turn's.
_OBLIQUE_WEIGHT = 0.05
_PULL, _PULL_IOU, _PULL_POWER = 0.75, 0.5, 12
_STIFFNESS = 0.02


class Vote(Method):
    def __init__(self, count: int) -> None:
        self.name = self.fingerprint = f"vote{count}"
        self.angles = around_circle(count)

    def check(self, detector: Detector) -> Detector:
        refuse_angle_search(self, detector)
        return detector

    def plan(self, views: Views) -> list[float]:
        return list(self.angles)

    def run(self, views: Views) -> Detections:
        parts = [views.detect_at(angle, "oriented") for angle in self.angles]
        if not any(map(len, parts)):
            return parts[0]
        is_quarter = np.array(self.angles) % 90 == 0
        trust, groups = _trust(parts), Groups.of(parts)
        votes = groups.scores**2 * trust
        scores = np.sqrt((votes * groups.agreement).sum(axis=1) / trust.sum())

        box_weights = votes * groups.agreement**2 * np.where(is_quarter, 1, _OBLIQUE_WEIGHT)
        directions = Boxes.of(groups.best.corners).directions
        found = Detections(
            groups.mean_xyxy(box_weights),
            scores,
            groups.best.class_names,
            corners=groups.fitted(votes, directions, _STIFFNESS).corners,
        ).best(2 * views.detector.max_detections)

        tight = Detections.join(
            [parts[view].weighted(trust[view]) for view in is_quarter.nonzero()[0]]
        )
        targets = nearest_boxes(found.xyxy, tight, _PULL_IOU, _PULL_POWER)
        return with_repeats_lowered(
            found.replaced(xyxy=found.xyxy + _PULL * (targets - found.xyxy))
        )


def _trust(parts: list[Detections]) -> np.ndarray:
    """A view in which the detector is sure of more is nearer upright, so it counts for more."""
    sureness = np.array([(part.scores.clip(0) ** 8).sum() for part in parts]) + 1e-100
    return np.sqrt(sureness / sureness.max())


def build(name: re.Match[str], options: MethodOptions) -> Method:
    return Vote(view_count(name, "count"))
