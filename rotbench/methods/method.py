"""What every method is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rotbench.detections import Detections
from rotbench.detector import Detector
from rotbench.errors import RotbenchError
from rotbench.methods.pooled_view import PooledView
from rotbench.methods.view_cache import Request
from rotbench.methods.views import View, Views

SCENES = ("level", "rolled", "overhead", "directionless")
"""Up is the picture's own; is one other direction; points away from a centre; or is nowhere."""


class Unsuited(RotbenchError):
    """A method cannot work with this kind of detector."""


@dataclass(frozen=True)
class MethodOptions:
    """What a method in the table is built with."""

    tta_boxes: str = "ellipse"
    probe: Path | None = None
    centre: tuple[float, float] | None = None
    """Of an overhead camera's picture, in its pixels."""
    device: str | None = None
    label_boxes: str | None = None
    """The box rule of the labels that it will be scored against, if there are any."""


@dataclass(frozen=True)
class Result:
    """What a method makes of one image."""

    detections: Detections
    angle: float | None = None
    """Its estimate of the image's roll, in degrees counter-clockwise, if it makes one."""
    scene: str | None = None
    """Which of `SCENES` it took the image for, if it tells them apart."""


class Method(ABC):
    """Asks for views of an image, and merges what the detector found in them.

    A subclass needs only `run`.
    """

    name: str = "method"
    fingerprint: str | None = None
    """Equal only for methods that give equal results. Without one, no result is reused."""
    uses: frozenset[str] = frozenset()
    """Which of `angle`, `centre`, `probe` and `tta_boxes` it reads. The others are refused."""

    def __init_subclass__(cls) -> None:
        if cls.name == Method.name and not cls.__module__.startswith("rotbench."):
            cls.name = cls.__name__

    def check(self, detector: Detector) -> Detector:
        """The detector as this method runs it. Raises `Unsuited` if it cannot."""
        return detector

    def head_to_tune(self, detector: Detector) -> str | None:
        """The method for which the detector's head must first be tuned, if any."""
        return None

    def plan(self, views: Views) -> Sequence[float | PooledView | View]:
        """Views that `run` is sure to ask for, so that they are computed with other rows' work."""
        return []

    @abstractmethod
    def run(self, views: Views) -> Detections | Result:
        """The detections, in the pixels of the image as it was given."""

    def requests(self, views: Views) -> list[Request]:
        """`plan`, timed, as the cache knows it."""
        with views.timed():
            return views.requests(self.plan(views))

    def result(self, views: Views) -> Result:
        """`run`, timed, checked and cut to the detector's limit."""
        with views.timed():
            result = self.run(views)
        if isinstance(result, Detections):
            result = Result(result)
        if not isinstance(result, Result):
            raise RotbenchError(
                f"{self.name}: expected it to return rotbench.Detections, "
                f"got {type(result).__name__}"
            )
        return replace(result, detections=result.detections.best(views.detector.max_detections))


def refuse_angle_search(method: Method, detector: Detector) -> None:
    if detector.searches_angles:
        raise Unsuited(
            f"--method {method.name} does not fit {detector.name}, which searches the angles "
            f"itself: use one of its own methods, such as smart4"
        )
