"""ACF's ways of searching the angles (De Smedt and Goedeme)."""

import re

from rotbench.acf.detector import AcfDetector
from rotbench.detections import Detections
from rotbench.detector import Detector
from rotbench.methods.method import Method, MethodOptions, Unsuited
from rotbench.methods.views import Views


class AcfSearch(Method):
    def __init__(self, name: str, label_boxes: str | None) -> None:
        # ACF is trained on corner boxes. Against tighter labels its windows' ellipses fit better.
        self.name, self.boxes = name, "corners" if label_boxes in (None, "corners") else "ellipse"
        self.fingerprint = f"{name}/{self.boxes}"

    def check(self, detector: Detector) -> Detector:
        if not isinstance(detector, AcfDetector):
            raise Unsuited(
                f"--method {self.name} is for ACF models, and {detector.name} is not one"
            )
        return detector.searching(self.name, self.boxes)

    def run(self, views: Views) -> Detections:
        return views.detect_at(0)


def build(name: re.Match[str], options: MethodOptions) -> Method:
    return AcfSearch(name[0], options.label_boxes)
