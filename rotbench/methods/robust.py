"""A detector and a method, joined into a detector."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rotbench.detections import Detections
from rotbench.detector import Detector
from rotbench.errors import RotbenchError
from rotbench.geometry import Size
from rotbench.geometry.angles import is_angle
from rotbench.geometry.rotation import size_of
from rotbench.images import check_rgb
from rotbench.methods import make_method
from rotbench.methods.method import Method, MethodOptions, Result
from rotbench.methods.scaled_image import ScaledImage
from rotbench.methods.settings import MethodSettings
from rotbench.methods.view_cache import ViewCache
from rotbench.methods.views import Views
from rotbench.models import load_detector
from rotbench.system.files import fingerprint


class RobustDetector(Detector):
    """`detector` under `method`, at a long side of `size` pixels or else at its own scale."""

    def __init__(self, detector: Detector, method: Method, size: int | None = None) -> None:
        self.detector, self.method, self.size = method.check(detector), method, size
        self.name, self.classes, self.device = detector.name, detector.classes, detector.device

    @property
    def fingerprint(self) -> str | None:  # type: ignore[override]
        parts = self.detector.fingerprint, self.method.fingerprint
        limit = self.detector.max_detections
        return fingerprint(parts, self.size, limit) if all(parts) else None

    def scale(self, size: Size) -> float:
        return self.size / max(size) if self.size else self.detector.scale(size)

    def detect(self, image: np.ndarray) -> Detections:
        return self.run(image, scale=1.0).detections

    def __call__(self, image: np.ndarray, angle: float | None = None) -> Detections:
        """Detect in an RGB `uint8` image. Steer takes its roll in degrees, if that is known."""
        return self.run(image, angle).detections

    def run(self, image: Any, angle: float | None = None, scale: float | None = None) -> Result:
        """The detections, and the roll that the method estimated."""
        image = np.ascontiguousarray(image)
        check_rgb(image)
        if angle is not None:
            self.check_takes_angle()
            if not is_angle(angle):
                raise RotbenchError(f"angle: expected a number of degrees, got {angle!r}")
        scale = scale or self.scale(size_of(image))
        cache = ViewCache(ScaledImage(image, scale, self.detector.antialias))
        views = Views(cache, self.detector, known_angle=angle)
        cache.detect(self.method.requests(views))
        return self.method.result(views)

    def check_takes_angle(self) -> None:
        if "angle" not in self.method.uses:
            raise RotbenchError(
                f"--angle is for --method steer; {self.method.name} has no use for it"
            )


def robust(model: Any, method: Any = None, **options: Any) -> RobustDetector:
    """Make a model robust to rotation: by the method it was trained for, or else by `steer`.

    `model` is whatever `load_detector` takes, and `method` a name or a `Method`. The options are
    the fields of `MethodSettings`: `size`, `device`, `precision`, `weights`, `max_detections`,
    `tta_boxes`, `probe`, `centre` and `processor`.
    """
    return make_robust(model, method, MethodSettings.of("robust", **options))


def make_robust(model: Any, method: Any, settings: MethodSettings) -> RobustDetector:
    detector = load_detector(
        model, weights=settings.weights, device=settings.device, processor=settings.processor
    )
    detector = detector.configured(settings.max_detections, settings.precision)
    if method is None:
        method = detector.training.method if detector.training else "steer"
    method = method_for(detector, method, settings)
    refuse_unused(settings, [method])
    result = RobustDetector(detector, method, settings.size)
    if head := method.head_to_tune(detector):
        raise RotbenchError(
            f"{detector.name} was not trained for {method.name}: use steer, "
            f"or run `rotbench train SOURCE --model MODEL --method {head} --out DIR`"
        )
    return result


def method_for(
    detector: Detector, method: Any, settings: MethodSettings, label_boxes: str | None = None
) -> Method:
    device = settings.device or detector.device
    options = MethodOptions(
        settings.tta_boxes, settings.probe, settings.centre, device, label_boxes
    )
    return make_method(method, options)


def refuse_unused(settings: MethodSettings, methods: Iterable[Method]) -> None:
    uses = {method.name: method.uses for method in methods}
    unused = {"centre", "probe", "tta_boxes"}.difference(*uses.values())
    settings.refuse(unused, f"it is not used by {', '.join(uses)}")
