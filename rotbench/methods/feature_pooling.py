"""Augmented feature pooling (Shibata et al.): pool the views' feature maps, and detect once."""

import re

from rotbench.detector import Detector
from rotbench.errors import RotbenchError
from rotbench.geometry import around_circle, normalise
from rotbench.methods import make_method
from rotbench.methods.method import Method, MethodOptions, Unsuited
from rotbench.methods.pooled_view import OWN_VIEW, PooledView
from rotbench.methods.tta import Tta, view_count
from rotbench.methods.views import Views


class FeaturePooling(Tta):
    """Each of TTA's views, by default only the image itself, pools the views at `offsets`."""

    def __init__(self, name: re.Match[str], options: MethodOptions) -> None:
        super().__init__(name[0], view_count(name, "tta"), options.tta_boxes)
        self.head, self.is_untuned = name["head"], bool(name["untuned"])
        count, reach = view_count(name, "count"), float(name["reach"] or 180)
        if not 0 < reach <= 180:
            raise RotbenchError(f"--method {self.name}: R runs from above 0 to 180")
        self.offsets = around_circle(count)
        if name["reach"] and count > 1:
            spread = {normalise(reach * (2 * step / (count - 1) - 1)) for step in range(count)}
            self.offsets = tuple(sorted(spread))

    def check(self, detector: Detector) -> Detector:
        if detector.backbone is None and self.offsets != OWN_VIEW:
            raise Unsuited(
                f"{detector.name} cannot be pooled: {self.name} needs a backbone's feature maps, "
                f"which it does not expose; use vanilla, ttaN or steer"
            )
        return super().check(detector)

    def head_to_tune(self, detector: Detector) -> str | None:
        is_ready = self.is_untuned or self.offsets in (OWN_VIEW, trained_offsets(detector))
        return None if is_ready else self.head

    def plan(self, views: Views) -> list[PooledView]:
        is_plain = self.is_untuned or self.offsets == OWN_VIEW
        blend = None if is_plain else getattr(views.detector, "blend", None)
        return [PooledView(angle, self.offsets, blend) for angle in self.angles]


def build(name: re.Match[str], options: MethodOptions) -> Method:
    return FeaturePooling(name, options)


def offsets_of(method: Method) -> tuple[float, ...]:
    """The turns, in degrees, whose features the method pools into each view."""
    return method.offsets if isinstance(method, FeaturePooling) else OWN_VIEW


def trained_offsets(detector: Detector) -> tuple[float, ...]:
    return offsets_of(make_method(detector.training.method)) if detector.training else OWN_VIEW
