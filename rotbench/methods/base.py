"""What every method is, and the ones whose views are fixed in advance."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from rotbench.detections import Detections
from rotbench.methods.scene import Request, Shot
from rotbench.methods.spec import MethodSpec

TTA_NMS_IOU = 0.5


@dataclass(frozen=True)
class Outcome:
    detections: Detections
    angle: float | None = None
    """By how much the method takes the image to be turned, if it asks."""


class Method(ABC):
    def plan(self, shot: Shot) -> list[Request]:
        """What `run` is sure to ask for, so that it can be computed with other methods' work."""
        return []

    @abstractmethod
    def run(self, shot: Shot) -> Outcome: ...


@dataclass(frozen=True)
class FixedViews(Method):
    """Vanilla, TTA and feature pooling, and TTA over feature pooling."""

    spec: MethodSpec
    boxes: str = "ellipse"

    def plan(self, shot: Shot) -> list[Request]:
        return [shot.request(angle, self.spec.pooled) for angle in self.spec.tta]

    def run(self, shot: Shot) -> Outcome:
        parts = [shot.look(angle, self.boxes, self.spec.pooled) for angle in self.spec.tta]
        return Outcome(
            parts[0] if len(parts) == 1 else Detections.join(parts).suppressed(TTA_NMS_IOU)
        )
