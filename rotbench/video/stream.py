"""A detector for the frames of one video."""

from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from rotbench.detections import Detections
from rotbench.errors import RotbenchError
from rotbench.methods.method import Result
from rotbench.methods.robust import RobustDetector, robust

if TYPE_CHECKING:
    from rotbench.video.steering import TrackingSteer


class Stream:
    """Takes one video's frames in order. With steer, it follows the roll from each to the next.

    The arguments are those of `robust`, or one detector that `robust` returned. Any number of
    streams can share that detector, and each keeps its own state.
    """

    def __init__(self, model: Any, method: Any = None, **options: Any) -> None:
        if not isinstance(model, RobustDetector):
            model = robust(model, method, **options)
        elif method is not None or options:
            raise RotbenchError("Stream: what `robust` returned has its own method and options")
        self._detect = copy(model)
        self._detect.method = copy(model.method)
        self._follow: RobustDetector | None = None
        self._steer: TrackingSteer | None = None
        if model.method.name == "steer":
            # Imported here, because steer needs torch and the other methods do not.
            from rotbench.video import steering

            if isinstance(model.method, steering.Steer):
                self._steer = steering.TrackingSteer(model.method)
                self._detect, self._follow = (
                    RobustDetector(model.detector, method, model.size)
                    for method in (self._steer, steering.Follower(self._steer))
                )

    def __call__(self, frame: np.ndarray, angle: float | None = None) -> Detections:
        """Detect in the next RGB `uint8` frame. Steer takes its roll in degrees, if known."""
        return self.run(frame, angle).detections

    def run(self, frame: np.ndarray, angle: float | None = None) -> Result:
        """The next frame's detections, with its roll and its kind of scene."""
        return self._detect.run(frame, angle)

    def skip(self, frame: np.ndarray, angle: float | None = None) -> None:
        """Follow the roll through the next frame, without running the detector on it."""
        if self._follow:
            self._follow.run(frame, angle)

    @property
    def probes(self) -> int:
        """How many frames the orientation probe has looked at."""
        return self._steer.probes if self._steer else 0
