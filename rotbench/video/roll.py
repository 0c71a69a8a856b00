"""A camera's roll: the measured turns added up, and anchored now and then by the probe.

Turns are exact but relative, and the probe is absolute but sometimes far out. So what is
estimated is one offset for a whole shot, as a probability for each degree, which every anchor
sharpens and the camera's motion slowly blurs.
"""

import cmath
import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from rotbench.geometry import normalise, signed
from rotbench.methods.steer.probe import ANGLES, likeliest
from rotbench.methods.steer.scene import Scene
from rotbench.video.turns import Turn

# The probe: its error when it is right, in degrees, and how often it is simply wrong.
_PROBE_ERROR, _PROBE_WRONG = 3.0, 0.15
# Drift, in degrees: over one frame, and over a pan of one picture's width. A camera that looks up
# or down as it pans sees its picture turn, though its roll stays the same.
_FRAME_DRIFT, _PAN_DRIFT = 0.2, 12.0
# The chance that the roll was lost unnoticed between two anchors, and at a rough turn.
_LOST, _LOST_IF_ROUGH = 1e-5, 0.05
_SURE = 0.8
_AGREES_WITHIN = 20
# Frames between anchors. A long pan or a rough turn brings the next one forward.
_FIRST_GAP, _LONGEST_GAP, _SHORTEST_EARLY_GAP = 3, 48, 5
_LONG_PAN = 0.5
_ANCHORS_TO_SETTLE = 3
_VOTES = 5
# A small correction is spread over frames, so that neither boxes nor a levelled video jerk.
_SMALL_CORRECTION, _CORRECTION_A_FRAME = 10, 0.5


class Shot:
    """What is known of the roll since the last cut."""

    def __init__(self) -> None:
        self._offsets = np.full(360, 1 / 360)
        self._scenes: deque[Scene] = deque(maxlen=_VOTES)
        self._turned = self._offset = self._shown_offset = self._confidence = 0.0
        self._age = self._gap = self._doubts = 0
        self._start_interval()

    def _start_interval(self) -> None:
        self._frames, self._pan, self._lost, self._has_moved = 0, 0j, _LOST, False

    @property
    def angle(self) -> float:
        """The roll of the latest frame, in degrees counter-clockwise."""
        return normalise(self._turned + self._shown_offset)

    @property
    def is_sure(self) -> bool:
        return self._confidence >= _SURE

    @property
    def probabilities(self) -> np.ndarray:
        """(360,): for each whole degree, that it is the latest frame's roll."""
        return _turned(self._offsets, self._turned)

    @property
    def scene_without_roll(self) -> Scene | None:
        """The scene, if most of the latest anchors found it overhead or directionless."""
        scenes = [scene for scene in self._scenes if scene.kind not in ("level", "rolled")]
        if 2 * len(scenes) <= len(self._scenes):
            return None
        kinds = [scene.kind for scene in scenes]
        latest = max(reversed(scenes), key=lambda scene: kinds.count(scene.kind))
        return replace(latest, probabilities=self.probabilities)

    def follow(self, turn: Turn, ask_probe: Callable[[], Scene]) -> None:
        """Go on to the next frame, and ask the probe about it if an anchor is due."""
        self._turned = (self._turned + turn.degrees) % 360
        self._pan += turn.shift * cmath.rect(1, -math.radians(self._turned))
        self._has_moved |= turn.has_moved
        if turn.kind == "rough":
            self._lost += _LOST_IF_ROUGH * (1 - self._lost)
        if self._is_anchor_due(turn):
            self._anchor(ask_probe())
        self._age, self._frames = self._age + 1, self._frames + 1
        correction = signed(self._offset - self._shown_offset)
        if self._age > 1 and abs(correction) <= _SMALL_CORRECTION:
            correction = min(max(correction, -_CORRECTION_A_FRAME), _CORRECTION_A_FRAME)
        self._shown_offset += correction

    def _is_anchor_due(self, turn: Turn) -> bool:
        is_shaken = self._lost > _LOST or abs(self._pan) > _LONG_PAN
        if is_shaken and turn.kind != "rough" and self._frames >= _SHORTEST_EARLY_GAP:
            return True
        if self._has_moved or len(self._scenes) < _ANCHORS_TO_SETTLE:
            return self._frames >= min(self._gap, _LONGEST_GAP)
        # A fixed camera has settled. One in doubt looks again ever more seldom, as for daylight.
        return self._doubts > 0 and self._frames >= self._gap

    def _anchor(self, scene: Scene) -> None:
        drift = math.hypot(_FRAME_DRIFT * math.sqrt(self._frames), _PAN_DRIFT * abs(self._pan))
        before = _blurred(self._offsets, drift, self._lost)
        seen = _blurred(_turned(scene.probabilities, -self._turned), _PROBE_ERROR, _PROBE_WRONG)
        self._offsets = before * seen / (before @ seen)
        self._offset, self._confidence = likeliest(self._offsets)
        self._scenes.append(scene)
        self._start_interval()

        agrees = abs(signed(scene.angle - self._turned - self._offset)) <= _AGREES_WITHIN
        if self.scene_without_roll or (self.is_sure and agrees):
            self._doubts, self._gap = 0, max(3 * self._age, _FIRST_GAP)
        else:
            # The probe makes the same mistake on the next frame, so an outlier is given time.
            patience = min(self._age, _LONGEST_GAP) // 3 if self.is_sure else 0
            self._doubts, self._gap = self._doubts + 1, max(2 ** min(self._doubts, 16), patience)


def _turned(probabilities: np.ndarray, degrees: float) -> np.ndarray:
    return np.interp(ANGLES - degrees, ANGLES, probabilities, period=360)


def _blurred(probabilities: np.ndarray, degrees: float, share_anywhere: float) -> np.ndarray:
    near = gaussian_filter1d(probabilities, min(max(degrees, 0.01), 180), mode="wrap")
    return (1 - share_anywhere) * near + share_anywhere / 360
