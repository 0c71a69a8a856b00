"""A detector and a method, joined into a detector."""

from pathlib import Path
from typing import Any

import numpy as np

from rotbench import acf
from rotbench.detections import Detections, Detector
from rotbench.errors import RotbenchError
from rotbench.geometry import Size
from rotbench.geometry.rotation import size_of
from rotbench.images import check_rgb
from rotbench.methods.base import FixedViews, Method, Outcome
from rotbench.methods.scene import Scene, Shot
from rotbench.methods.spec import MethodSpec
from rotbench.methods.views import Views
from rotbench.models import as_detector


class Robust(Detector):
    """`detector` under the method called `method_name`, which says so if its head is untuned."""

    def __init__(
        self,
        detector: Detector,
        method: str,
        *,
        size: int | None = None,
        tta_boxes: str = "ellipse",
        boxes: str | None = None,
        probe: Path | None = None,
    ) -> None:
        self.method_name, self.size, self.is_untuned = method, size, False
        is_own = bool(detector.own_methods) or method in acf.METHODS
        if is_own:
            detector = detector.variant(method, boxes or detector.trained_boxes)
        self.spec = MethodSpec.parse("vanilla" if is_own else method)
        if self.spec.pools and not detector.can_pool:
            raise RotbenchError(
                f"{detector.name} cannot be pooled: {method} needs a backbone's feature maps, "
                f"which it does not expose; use vanilla, ttaN or steer"
            )
        if self.spec.is_untuned_for(detector.trained_for):
            pooling = self.spec.pooling_name
            self.method_name, self.is_untuned = method.replace(pooling, f"{pooling}-untuned"), True
        trained = MethodSpec.parse(detector.trained_for or "vanilla")
        self.lacks_its_pooling = trained.pools and not self.spec.pools
        self.detector, self.name, self.classes = detector, detector.name, detector.classes
        self.method: Method = FixedViews(self.spec, tta_boxes)
        if method == "steer":
            from rotbench.methods.steer import Steer

            self.method = Steer(probe, detector.device, tta_boxes)

    def scale(self, size: Size) -> float:
        return self.size / max(size) if self.size else self.detector.scale(size)

    def detect(self, image: np.ndarray) -> Detections:
        return self.run(image, scale=1.0).detections

    def __call__(self, image: np.ndarray, angle: float | None = None) -> Detections:
        """Detect in an RGB image. Steer takes its roll, `angle`, if that is known."""
        return self.run(image, angle).detections

    def run(self, image: Any, angle: float | None = None, scale: float | None = None) -> Outcome:
        image = np.ascontiguousarray(image)
        check_rgb(image)
        scene = Scene(Views(image, scale or self.scale(size_of(image))))
        shot = Shot(scene, self.detector, known_angle=angle)
        scene.run(self.method.plan(shot))
        outcome = self.method.run(shot)
        return Outcome(outcome.detections.best(self.detector.max_detections), outcome.angle)


def robust(
    model: Any,
    method: str | None = None,
    *,
    size: int | None = None,
    device: str | None = None,
    precision: str = "float32",
    max_detections: int | None = None,
    tta_boxes: str = "ellipse",
    probe: Path | None = None,
) -> Robust:
    """Make a model robust to rotation: by the method it was trained for, or else by `steer`."""
    detector = as_detector(model, device)
    detector = detector.configured(max_detections or detector.max_detections, precision)
    method = method or detector.trained_for or "steer"
    result = Robust(detector, method, size=size, tta_boxes=tta_boxes, probe=probe)
    if result.is_untuned:
        pooling = result.spec.pooling_name
        raise RotbenchError(
            f"{detector.name} was not trained for {pooling}, and pooling would ruin it: use steer, "
            f"or run `rotbench train SOURCE --model MODEL --method {pooling} --out DIR`"
        )
    return result
