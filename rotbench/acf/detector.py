"""The six ways to run a trained model over an image."""

import cv2
import numpy as np

from rotbench.acf import ANGLES, AXES, DEFAULT_METHOD, METHODS
from rotbench.acf.cascade import Cascade, scan
from rotbench.acf.channels import CELL
from rotbench.acf.model import AcfModel
from rotbench.acf.pyramid import build_pyramid
from rotbench.acf.rotation_map import RotationMapper
from rotbench.acf.suppression import suppress
from rotbench.detections import MAX_DETECTIONS, Detections
from rotbench.detector import Detector
from rotbench.errors import RotbenchError
from rotbench.geometry import Rotation, Size, clip_boxes
from rotbench.geometry.angles import cos_sin
from rotbench.geometry.boxes import turned_sides
from rotbench.geometry.oriented import rectangle_corners
from rotbench.geometry.rotation import size_of
from rotbench.images import check_rgb, resize
from rotbench.system.threads import in_threads

OVERLAP = 0.5
"""A window is dropped if a better one shares more than this much of the smaller of the two."""

# The margin, as a share of a unanimous vote, that adds 1 to the logit of the score.
_MARGIN_PER_LOGIT = 0.03


class AcfDetector(Detector):
    """Detections carry their angle and corners. `xyxy` bounds the window by the rule `boxes`.

    `angles` limits the search to some of the 36, such as `(0,)` for an upright detector.
    `haar` gives the smart methods the paper's own rotation map.
    """

    searches_angles = True

    def __init__(
        self,
        model: AcfModel,
        method: str = DEFAULT_METHOD,
        boxes: str = "corners",
        *,
        angles: tuple[int, ...] = ANGLES,
        max_detections: int = MAX_DETECTIONS,
        haar: bool = False,
    ) -> None:
        if method not in METHODS:
            raise RotbenchError(f"ACF method: expected one of {', '.join(METHODS)}, got {method!r}")
        if boxes not in ("corners", "ellipse"):
            raise RotbenchError(f"ACF boxes: expected corners or ellipse, got {boxes!r}")
        if not angles or not set(angles) <= set(ANGLES):
            raise RotbenchError(f"ACF angles: expected some of 0, 10, ..., 350, got {angles}")
        self.name, self.classes = "acf", (model.class_name,)
        self.model, self.method, self.boxes, self.haar = model, method, boxes, haar
        self.angles, self.max_detections = tuple(map(int, angles)), max_detections
        searched = (0,) if method == "rotate" else self.angles
        forests = {angle: model.forest(angle) for angle in searched}
        self._cascade = Cascade.of(model.window, forests)
        self._mapper = RotationMapper(model.window, model.gradient_axis, haar=haar)
        self._map_reuse = int(method.removeprefix("smart")) if method.startswith("smart") else 0
        unanimous = np.abs(model.trained[0].votes).max(axis=1).sum()
        self._margin_per_logit = _MARGIN_PER_LOGIT * max(float(unanimous), 1)

    def searching(self, method: str, boxes: str) -> AcfDetector:
        """The same model and settings, under another of the six methods."""
        twin = AcfDetector(
            self.model,
            method,
            boxes,
            angles=self.angles,
            max_detections=self.max_detections,
            haar=self.haar,
        )
        twin.name, twin.fingerprint, twin.training = self.name, self.fingerprint, self.training
        return twin

    def detect(self, image: np.ndarray) -> Detections:
        windows = self.windows(image)
        rectangles = self.model.window.rectangles(windows)
        kept = suppress(rectangles, windows[:, 4].copy(), OVERLAP, self.max_detections)
        return self.as_detections(windows[kept], size_of(image))

    def windows(self, image: np.ndarray) -> np.ndarray:
        """Rows of (x, y, scale, angle, margin) for all that pass the cascade, before NMS."""
        check_rgb(image)
        if self.method != "rotate":
            return self._search(image)
        return np.concatenate(in_threads(lambda angle: self._turn_back(image, angle), self.angles))

    def as_detections(self, windows: np.ndarray, size: Size) -> Detections:
        """Each window's bounds within an image of this size, with its score, angle and corners."""
        sides = np.array(self.model.window.sides)
        bounds = [turned_sides(sides, *cos_sin(angle), self.boxes) for angle in windows[:, 3]]
        halves = np.reshape(bounds, (-1, 2)) * windows[:, 2:3] / 2
        boxes = np.concatenate([windows[:, :2] - halves, windows[:, :2] + halves], axis=1)
        scores = 1 / (1 + np.exp(-windows[:, 4] / self._margin_per_logit))
        names = [self.model.class_name] * len(boxes)
        corners = rectangle_corners(windows[:, :2], windows[:, 2:3] * sides, windows[:, 3])
        return Detections(clip_boxes(boxes, size), scores, names, windows[:, 3], corners)

    def _search(self, image: np.ndarray) -> np.ndarray:
        pyramid = build_pyramid(image, self.model.window.sides, self._cascade.padding)
        maps = self._mapper.maps(pyramid, self._map_reuse) if self._map_reuse else None
        return scan(self._cascade, pyramid, maps).placed(pyramid)

    def _turn_back(self, image: np.ndarray, angle: int) -> np.ndarray:
        rotation = Rotation.of(-angle, size_of(image))
        windows = self._search(rotation.image(image))
        windows[:, :2], windows[:, 3] = rotation.inverse.points(windows[:, :2]), angle
        return windows


def draw_rotation_map(model: AcfModel, image: np.ndarray, scale: float = 1) -> np.ndarray:
    """The image tinted by the likeliest axis of an object `scale` times the window's size.

    Red is upright. The hue goes once round, through green at 60 degrees, in half a turn.
    """
    check_rgb(image)
    size = width, height = size_of(image)
    shrunk = resize(image, (max(round(width / scale), CELL), max(round(height / scale), CELL)))
    level = build_pyramid(shrunk, size_of(shrunk), padding=0)[0]
    axes = RotationMapper(model.window, model.gradient_axis).map(level)
    hues = cv2.resize(axes, size, interpolation=cv2.INTER_NEAREST_EXACT) * np.uint8(180 // AXES)
    brightness = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) // 4 * 3 + 63
    return cv2.cvtColor(cv2.merge([hues, np.full_like(hues, 160), brightness]), cv2.COLOR_HSV2RGB)
