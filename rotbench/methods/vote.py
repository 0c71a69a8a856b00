"""`voteN`: views round the circle, merged by agreement."""

import re

import numpy as np

from rotbench.detections import Detections
from rotbench.detector import Detector
from rotbench.geometry import around_circle
from rotbench.methods.agreement import Groups, nearest_boxes, sureness, with_repeats_lowered
from rotbench.methods.method import Method, MethodOptions, refuse_angle_search
from rotbench.methods.tta import view_count
from rotbench.methods.views import Views

# An oblique view's upright box is a guess, so it counts for little beside a quarter turn's.
_OBLIQUE_WEIGHT = 0.05
_PULL, _PULL_IOU, _PULL_POWER = 0.9, 0.5, 12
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
        trust = np.sqrt([sureness(part) for part in parts])
        trust, groups = trust / trust.max(), Groups.of(parts)
        scores = np.sqrt((groups.scores**2 * groups.agreement) @ trust / trust.sum())

        weights = groups.scores**2 * np.sqrt(_odds(groups.scores))
        box_weights = weights * groups.agreement**2 * np.where(is_quarter, 1, _OBLIQUE_WEIGHT)
        found = Detections(
            groups.mean_xyxy(box_weights),
            scores,
            groups.class_names,
            corners=groups.fitted(weights, groups.leading_boxes.directions, _STIFFNESS).corners,
        ).best(2 * views.detector.max_detections)

        tight = Detections.join([parts[view] for view in is_quarter.nonzero()[0]])
        tight = tight.replaced(scores=tight.scores * _odds(tight.scores))
        targets = nearest_boxes(found.xyxy, tight, _PULL_IOU, _PULL_POWER)
        return with_repeats_lowered(
            found.replaced(xyxy=found.xyxy + _PULL * (targets - found.xyxy))
        )


def _odds(scores: np.ndarray) -> np.ndarray:
    """Scores crowd towards 1, yet the view that gives 0.999 has a better box than one at 0.99."""
    scores = scores.clip(0, 1)
    return scores / (1.0001 - scores)


def build(name: re.Match[str], options: MethodOptions) -> Method:
    return Vote(view_count(name, "count"))
