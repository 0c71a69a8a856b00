"""Steer as a method: the probe's estimate, or a known roll, chooses the views."""

import re
from dataclasses import astuple

import numpy as np

from rotbench.detector import Detector
from rotbench.methods.method import Method, MethodOptions, Result, refuse_angle_search
from rotbench.methods.scaled_image import ScaledImage
from rotbench.methods.steer import orientation
from rotbench.methods.steer.fusion import detect_planned
from rotbench.methods.steer.planning import (
    Constants,
    ViewPlan,
    choose_views,
    views_for_known_roll,
)
from rotbench.methods.steer.probe import SHIPPED, Probe
from rotbench.methods.views import Views
from rotbench.system.files import file_hash, fingerprint


class Steer(Method):
    name = "steer"
    uses = frozenset({"angle", "probe", "tta_boxes"})

    def __init__(self, options: MethodOptions) -> None:
        self.probe, self.constants = Probe.load(options.probe), Constants()
        self.device, self.boxes = options.device, options.tta_boxes
        self.fingerprint = fingerprint(
            file_hash(options.probe or SHIPPED), self.boxes, astuple(self.constants)
        )

    def check(self, detector: Detector) -> Detector:
        refuse_angle_search(self, detector)
        return detector

    def plan(self, views: Views) -> list[float]:
        plan = self._choose(views)
        return [turn for turn in (*plan.quarters, plan.upright) if turn is not None]

    def run(self, views: Views) -> Result:
        plan = self._choose(views)
        return Result(detect_planned(plan, views, self.boxes, self.constants), plan.angle)

    def _choose(self, views: Views) -> ViewPlan:
        if views.known_angle is not None:
            return views_for_known_roll(views.known_angle, self.constants)
        probabilities = self.probe.probabilities(views.shared("orientation", self._describe))
        return choose_views(np.roll(probabilities, round(views.quarter_turn)), self.constants)

    def _describe(self, image: ScaledImage) -> np.ndarray:
        square = orientation.scene_square(image.pixels, image.outline)
        return orientation.describe(square, self.device)


def build(name: re.Match[str], options: MethodOptions) -> Method:
    return Steer(options)
