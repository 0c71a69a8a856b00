"""What a detector returns, and what a detector is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rotbench.errors import RotbenchError
from rotbench.geometry import Size, clip_boxes, nms
from rotbench.geometry.rotation import size_of
from rotbench.images import resize, scaled_size

MAX_DETECTIONS = 100
PRECISIONS = ("float32", "bfloat16", "float16")


@dataclass(frozen=True, init=False, eq=False)
class Detections:
    """Boxes as `xyxy` in pixels, each with a score, a class name and perhaps an angle."""

    xyxy: np.ndarray
    scores: np.ndarray
    class_names: np.ndarray
    angles: np.ndarray | None

    def __init__(
        self, xyxy: Any = (), scores: Any = (), class_names: Any = (), angles: Any = None
    ) -> None:
        boxes = np.asarray(xyxy, float)
        boxes = boxes if boxes.size else boxes.reshape(0, 4)
        if boxes.ndim != 2 or boxes.shape[1] != 4:
            raise RotbenchError(f"xyxy: expected shape (N, 4), got {boxes.shape}")
        columns = {
            "scores": np.asarray(scores, float),
            "class_names": np.asarray(class_names, str),
            "angles": None if angles is None else np.asarray(angles, float),
        }
        for name, column in columns.items():
            if column is not None and column.shape != (len(boxes),):
                raise RotbenchError(f"{name}: expected shape ({len(boxes)},), got {column.shape}")
            object.__setattr__(self, name, column)
        object.__setattr__(self, "xyxy", boxes)
        if not (np.isfinite(boxes).all() and np.isfinite(self.scores).all()):
            raise RotbenchError("detections: expected finite boxes and scores, got NaN or infinity")
        if (boxes[:, 2:] < boxes[:, :2]).any():
            raise RotbenchError("xyxy: expected x1 <= x2 and y1 <= y2; are these boxes xywh?")

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> Self:
        """The detections that a slice, a mask or a list of indices picks."""
        angles = None if self.angles is None else self.angles[rows]
        return type(self)(self.xyxy[rows], self.scores[rows], self.class_names[rows], angles)

    @classmethod
    def join(cls, parts: Sequence["Detections"]) -> Self:
        angles = [part.angles for part in parts if part.angles is not None]
        return cls(
            np.concatenate([part.xyxy for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.class_names for part in parts]),
            np.concatenate(angles) if len(angles) == len(parts) else None,
        )

    def moved(self, xyxy: np.ndarray) -> Self:
        """The same detections with other boxes."""
        return type(self)(xyxy, self.scores, self.class_names, self.angles)

    def weighted(self, factor: float) -> Self:
        return type(self)(self.xyxy, self.scores * factor, self.class_names, self.angles)

    def rescaled(self, old: Size, new: Size) -> Self:
        """From an image of size `old` to the same image at size `new`, clipped to it."""
        return self.moved(clip_boxes(self.xyxy * np.tile(np.divide(new, old), 2), new))

    def best(self, count: int) -> Self:
        """The `count` highest scores, best first."""
        return self[np.argsort(-self.scores, kind="stable")[:count]]

    def suppressed(self, iou: float) -> Self:
        """What class-wise non-maximum suppression leaves."""
        return self[nms(self.xyxy, self.scores, self.class_names, iou)]


class Detector(ABC):
    """A callable from an RGB `uint8` image to `Detections`.

    Choosing the scale is apart from detecting, so that an object keeps its size in every view.
    """

    name: str
    classes: tuple[str, ...] | None = None
    """The class names, where they are known before the first image."""
    weights_hash: str | None = None
    device: str | None = None
    max_detections = MAX_DETECTIONS
    resizes_itself = False
    """Whether it may resize what `detect` gives it, which takes the scale out of our hands."""
    can_pool = False
    own_methods: tuple[str, ...] = ()
    """Its own ways of searching the angles, which take the place of all other methods."""
    trained_for: str | None = None
    """The method that `train` fitted it for."""
    trained_boxes: str | None = None
    """The box rule of the labels that `train` fitted it to."""

    def configured(self, max_detections: int, precision: str) -> Self:
        """A twin with these settings, so that the caller's own detector keeps its own."""
        if precision not in PRECISIONS:
            raise RotbenchError(
                f"precision: expected one of {', '.join(PRECISIONS)}, got {precision!r}"
            )
        if precision != "float32" and not self.can_pool:
            raise RotbenchError(f"{self.name}: --precision is only for models that can be pooled")
        twin = copy(self)
        twin.max_detections = max_detections
        return twin

    def variant(self, method: str, boxes: str | None) -> "Detector":
        """This detector under one of its `own_methods`."""
        raise RotbenchError(f"--method {method} is for ACF models, and {self.name} is not one")

    def rotation_map(self, image: np.ndarray) -> np.ndarray:
        """With `own_methods`: a picture of the angle that it expects at each place."""
        raise NotImplementedError

    def scale(self, size: Size) -> float:
        """By how much this detector's own rule resizes an image."""
        return 1.0

    @abstractmethod
    def detect(self, image: np.ndarray) -> Detections:
        """Detect in these pixels as they are, with no resizing."""

    def __call__(self, image: np.ndarray) -> Detections:
        size = size_of(image)
        scaled = scaled_size(size, self.scale(size))
        return self.detect(resize(image, scaled)).rescaled(scaled, size)
