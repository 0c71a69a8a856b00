"""Vanilla, and test-time augmentation: detect in views round the circle and suppress repeats."""

import re

from rotbench.detections import Detections
from rotbench.detector import Detector
from rotbench.errors import RotbenchError
from rotbench.geometry import around_circle
from rotbench.methods.method import Method, MethodOptions, Unsuited, refuse_angle_search
from rotbench.methods.pooled_view import PooledView
from rotbench.methods.views import Views

MAX_VIEWS = 360
NMS_IOU = 0.5


def view_count(name: re.Match[str], group: str) -> int:
    count = int(name[group] or 1)
    if not 0 < count <= MAX_VIEWS:
        raise RotbenchError(f"--method {name[0]}: N runs from 1 to {MAX_VIEWS}")
    return count


class Tta(Method):
    def __init__(self, name: str, count: int, boxes: str) -> None:
        self.name, self.angles, self.boxes = name, around_circle(count), boxes
        self.fingerprint = f"{name}/{boxes}"
        self.uses = frozenset(["tta_boxes"] if count > 1 else [])

    def check(self, detector: Detector) -> Detector:
        refuse_angle_search(self, detector)
        return detector

    def plan(self, views: Views) -> list[PooledView]:
        return [PooledView(angle) for angle in self.angles]

    def run(self, views: Views) -> Detections:
        parts = [views.detect_at(view, self.boxes) for view in self.plan(views)]
        return parts[0] if len(parts) == 1 else Detections.join(parts).suppressed(NMS_IOU)


class TunedVanilla(Tta):
    """The fair rival of feature pooling: one view, on a head that was tuned in the same way."""

    def check(self, detector: Detector) -> Detector:
        if detector.backbone is None:
            raise Unsuited(f"{detector.name} cannot be tuned: it has no backbone to split off")
        return detector

    def head_to_tune(self, detector: Detector) -> str | None:
        return "vanilla"


def vanilla(name: re.Match[str], options: MethodOptions) -> Method:
    return (TunedVanilla if name["tuned"] else Tta)(name[0], 1, options.tta_boxes)


def tta(name: re.Match[str], options: MethodOptions) -> Method:
    return Tta(name[0], view_count(name, "tta"), options.tta_boxes)
