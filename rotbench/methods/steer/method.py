"""Steer as a method: the probe's estimate, or a known roll, chooses the views."""

import re
from dataclasses import astuple

import numpy as np

from rotbench.detections import Detections
from rotbench.detector import Detector
from rotbench.geometry import signed
from rotbench.methods.method import Method, MethodOptions, Result, refuse_angle_search
from rotbench.methods.scaled_image import ScaledImage
from rotbench.methods.steer import orientation
from rotbench.methods.steer.fusion import combine, detect_planned
from rotbench.methods.steer.planning import (
    Constants,
    ViewPlan,
    choose_views,
    views_for_known_roll,
)
from rotbench.methods.steer.probe import SHIPPED, Probe, likeliest
from rotbench.methods.steer.scene import Scene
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
        if views.known_angle is None:
            plan = choose_views(self.scene_of(views).probabilities, self.constants)
        else:
            plan = views_for_known_roll(views.known_angle, self.constants)
        return [turn for turn in (*plan.quarters, plan.upright) if turn is not None]

    def run(self, views: Views) -> Result:
        if views.known_angle is None:
            return self.run_in(self.scene_of(views), views)
        plan = views_for_known_roll(views.known_angle, self.constants)
        return Result(self.run_plan(plan, views), plan.angle)

    def scene_of(self, views: Views) -> Scene:
        """Ask the probe."""
        probabilities = self.probe.probabilities(views.shared("orientation", self._describe))
        probabilities = np.roll(probabilities, round(views.quarter_turn))
        is_level = abs(signed(likeliest(probabilities)[0])) <= self.constants.level_within
        return Scene("level" if is_level else "rolled", probabilities)

    def run_in(self, scene: Scene, views: Views) -> Result:
        """Run what this scene calls for."""
        plan = choose_views(scene.probabilities, self.constants)
        return Result(self.run_plan(plan, views), plan.angle, scene.kind)

    def run_plan(self, plan: ViewPlan, views: Views, tiled: bool = True) -> Detections:
        """Run these views and fuse them. `tiled` allows the extra passes of a fixed input."""
        if tiled:
            return detect_planned(plan, views, self.boxes, self.constants)
        return combine(plan, lambda turn: views.detect_at(turn, self.boxes), self.constants)

    def _describe(self, image: ScaledImage) -> np.ndarray:
        square = orientation.scene_square(image.pixels, image.outline)
        return orientation.describe(square, self.device)


def build(name: re.Match[str], options: MethodOptions) -> Method:
    return Steer(options)
