"""Which views a changing roll calls for, and how one choice gives way to the next.

A detector does not find quite the same boxes in two quarter turns. So a choice is kept a little
past its limit, lest it flicker, and then fades into the next over a few frames.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rotbench.detections import Detections
from rotbench.geometry import box_iou, normalise, signed
from rotbench.methods.steer.planning import ViewPlan

# Degrees past its limit for which a choice is kept.
_SLACK = 2.0
# A fade is over after so many frames or degrees. In a fast spin the boxes move more than it hides.
_FADE_FRAMES, _FADE_DEGREES = 6, 12.0
_SAME_IOU = 0.5


class _Choice(NamedTuple):
    quarter: int
    """The quarter turn nearest to the roll."""
    is_upright: bool
    """Whether it is so near that it is the upright view too."""

    def plan(self, angle: float) -> ViewPlan:
        upright = None if self.is_upright else normalise(-angle)
        return ViewPlan(normalise(angle), {normalise(-self.quarter): 1.0}, upright)


class Handover:
    """Takes each frame's roll in order. `quarter_within` is as in steer's constants."""

    def __init__(self, quarter_within: float) -> None:
        self._quarter_within = quarter_within
        self._choice: _Choice | None = None
        self._fading: _Choice | None = None
        self._angle = self._progress = 0.0

    def reset(self) -> None:
        """There is nothing to fade from, as after a cut."""
        self._choice = self._fading = None

    def follow(self, angle: float) -> None:
        """Go on to the next frame, whose roll is `angle` degrees."""
        stride = max(1 / _FADE_FRAMES, abs(signed(angle - self._angle)) / _FADE_DEGREES)
        self._angle, self._progress = angle, self._progress + stride
        if (choice := self._choose(angle)) != self._choice:
            is_going_back = choice == self._fading and self._progress < 1
            self._progress = 1 - self._progress + 2 * stride if is_going_back else stride
            self._fading, self._choice = self._choice, choice
        if self._progress > 0.999:
            self._fading = None

    def _choose(self, angle: float) -> _Choice:
        quarter, quarter_within = 90 * round(angle / 90) % 360, self._quarter_within
        if self._choice and abs(signed(angle - self._choice.quarter)) <= 45 + _SLACK:
            quarter = self._choice.quarter
            quarter_within += _SLACK * self._choice.is_upright
        return _Choice(quarter, abs(signed(angle - quarter)) <= quarter_within)

    def detect(self, run_plan: Callable[[ViewPlan], Detections]) -> Detections:
        """The latest frame's detections."""
        assert self._choice
        found = run_plan(self._choice.plan(self._angle))
        if self._fading is None:
            return found
        return blend(run_plan(self._fading.plan(self._angle)), found, self._progress)


def blend(old: Detections, new: Detections, share: float) -> Detections:
    """`share` of the way from `old` to `new`. What only one of them has fades out or in."""
    ious = box_iou(new.xyxy, old.xyxy) * (new.class_names[:, None] == old.class_names)
    boxes, scores = new.xyxy.copy(), share * new.scores
    is_unpaired = np.ones(len(old), bool)
    for row in np.argsort(-new.scores, kind="stable"):
        candidates = (ious[row] > _SAME_IOU) & is_unpaired
        if candidates.any():
            twin = (candidates * ious[row] * (old.scores.clip(0) + 1e-9)).argmax()
            is_unpaired[twin] = False
            scores[row] += (1 - share) * old.scores[twin]
            # An oriented box comes back exactly from any view, and must keep to its corners.
            if new.corners is None:
                boxes[row] += (1 - share) * (old.xyxy[twin] - boxes[row])
    fading = old.replaced(scores=(1 - share) * old.scores)[is_unpaired]
    return Detections.join([new.replaced(xyxy=boxes, scores=scores), fading])
