"""Steer as a method: the probe's estimate, or a known roll, chooses the views."""

import re
from collections.abc import Sequence
from dataclasses import astuple

import numpy as np

from rotbench.detections import Detections
from rotbench.detector import Detector
from rotbench.methods.agreement import sureness
from rotbench.methods.method import Method, MethodOptions, Result, refuse_angle_search
from rotbench.methods.pooled_view import PooledView
from rotbench.methods.radial.method import Radial
from rotbench.methods.steer import orientation
from rotbench.methods.steer.fusion import combine, detect_planned
from rotbench.methods.steer.planning import (
    Constants,
    ViewPlan,
    choose_views,
    views_for_known_roll,
)
from rotbench.methods.steer.probe import SHIPPED, Probe
from rotbench.methods.steer.scene import Scene, read_scene, rolled_kind
from rotbench.methods.tta import Tta
from rotbench.methods.views import View, Views
from rotbench.methods.vote import Vote
from rotbench.system.files import file_hash, fingerprint


class Steer(Method):
    name = "steer"
    uses = frozenset({"angle", "centre", "probe", "tta_boxes"})

    def __init__(self, options: MethodOptions) -> None:
        self.probe, self.constants = Probe.load(options.probe), Constants()
        self.device, self.boxes, self.centre = options.device, options.tta_boxes, options.centre
        self.fingerprint = fingerprint(
            file_hash(options.probe or SHIPPED), self.boxes, self.centre, astuple(self.constants)
        )

    def check(self, detector: Detector) -> Detector:
        refuse_angle_search(self, detector)
        return detector

    def plan(self, views: Views) -> Sequence[float | PooledView | View]:
        if views.known_angle is not None:
            return views_for_known_roll(views.known_angle, self.constants).turns
        scene = self.scene_of(views)
        if method := self._method_without_roll(scene):
            return method.plan(views)
        plan = choose_views(scene.probabilities, self.constants)
        return plan.turns if len(plan.quarters) == 1 else list(plan.quarters)

    def run(self, views: Views) -> Result:
        if views.known_angle is None:
            return self.run_in(self.scene_of(views), views)
        plan = views_for_known_roll(views.known_angle, self.constants)
        return Result(self.run_plan(plan, views), plan.angle)

    def scene_of(self, views: Views) -> Scene:
        """Ask the probe, unless a centre was given, which only an overhead scene has."""
        if self.centre is not None:
            return Scene("overhead", np.full(360, 1 / 360))
        square = views.shared(
            "scene square", lambda image: orientation.scene_square(image.pixels, image.outline)
        )

        def features_at(quarters: int) -> np.ndarray:
            quarters = (quarters + round(views.quarter_turn / 90)) % 4

            def look(_: object) -> np.ndarray:
                turned = np.rot90(square, quarters)[None]
                tokens = orientation.describe(turned, self.probe.layers, self.device)
                return self.probe.features(tokens)[0]

            return views.shared((self.fingerprint, quarters), look)

        return read_scene(self.probe, features_at, self.constants)

    def run_in(self, scene: Scene, views: Views) -> Result:
        """Run what this scene calls for."""
        if method := self._method_without_roll(scene):
            return Result(method.run(views), None, scene.kind)
        plan = choose_views(scene.probabilities, self.constants)
        if len(plan.quarters) > 1:
            # The detector is surer in the view that is nearer upright, so it has a say too.
            found = {turn: sureness(views.detect_at(turn)) for turn in plan.quarters}
            plan = choose_views(scene.probabilities, self.constants, found)
        kind = rolled_kind(plan.angle, self.constants)
        return Result(self.run_plan(plan, views), plan.angle, kind)

    def run_plan(self, plan: ViewPlan, views: Views, tiled: bool = True) -> Detections:
        """Run these views and fuse them. `tiled` allows the extra passes of a fixed input."""
        if tiled:
            return detect_planned(plan, views, self.boxes, self.constants)
        return combine(plan, lambda turn: views.detect_at(turn, self.boxes), self.constants)

    def _method_without_roll(self, scene: Scene) -> Radial | Tta | Vote | None:
        if scene.kind == "overhead":
            return Radial(self.centre)
        if scene.kind == "directionless":
            return Tta("tta4", 4, self.boxes) if scene.is_doubtful else Vote(8)
        return None


def build(name: re.Match[str], options: MethodOptions) -> Method:
    return Steer(options)
