"""What a detector is, whatever runs it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rotbench.detections import MAX_DETECTIONS, Detections
from rotbench.errors import RotbenchError
from rotbench.geometry import Size
from rotbench.geometry.rotation import size_of
from rotbench.images import check_rgb, resize, scaled_size

# A view's canvas is rounded outwards, round pixels that resampling has smeared.
_CANVAS_SLACK = 4


@dataclass(frozen=True)
class TrainingRecord:
    """What `train` fitted a detector to."""

    method: str
    boxes: str
    """The box rule of its labels."""
    photo_marks: frozenset[str] = frozenset()
    """Of every photo that shaped its weights, so that none of them is scored unawares."""


class Detector(ABC):
    """A callable from an RGB `uint8` image of shape (H, W, 3) to `Detections` in its pixels.

    A subclass needs only `detect`. Choosing the scale is apart from detecting, so that an object
    keeps its size in every view.
    """

    name: str = "detector"
    classes: tuple[str, ...] | None = None
    """The class names, where they are known before the first image."""
    fingerprint: str | None = None
    """Equal only for detectors that give equal results. Without one, no result is reused."""
    input_size: Size | None = None
    """The width and height that every view must fit within, if its input is fixed."""
    antialias = True
    """Whether the preprocessing that it was trained with antialiases as it shrinks an image."""
    device: str | None = None
    max_detections = MAX_DETECTIONS
    backbone: Any = None
    """The part whose feature maps can be pooled and shared, if it exposes one."""
    searches_angles = False
    """Whether it looks at every angle by itself, so that turning the image adds nothing."""
    training: TrainingRecord | None = None

    def __init_subclass__(cls) -> None:
        if cls.name == Detector.name:
            cls.name = cls.__name__

    @abstractmethod
    def detect(self, image: np.ndarray) -> Detections:
        """Detect in these pixels at the scale that they have."""

    def detect_batch(self, images: Sequence[np.ndarray]) -> list[Detections]:
        """`detect` for each image. No result may depend on the other images."""
        return [self.detect(image) for image in images]

    def scale(self, size: Size) -> float:
        """By how much to resize an image of `size` for the best accuracy."""
        if self.input_size is None:
            return 1.0
        fit = _fit(size, self.input_size)
        if fit > 1:
            # Well over the input's size, so that each tightly cut view is shrunk to just fill it.
            return 1.5 * fit
        # Each view is shrunk once, from the image's own pixels unless those are very many.
        return min(1.0, 3 * fit)

    def scale_at_any_angle(self, size: Size) -> float:
        """The one scale at which every turn of an image of `size` reaches the model unchanged."""
        if self.input_size is None:
            return self.scale(size)
        return (min(self.input_size) - _CANVAS_SLACK) / math.hypot(*size)

    def configured(self, max_detections: int | None = None, precision: str = "float32") -> Self:
        """A twin with these settings, so that the caller's own detector keeps its own."""
        if precision != "float32" and self.backbone is None:
            raise RotbenchError(f"{self.name}: --precision is only for models that can be pooled")
        twin = copy(self)
        twin.max_detections = max_detections or self.max_detections
        return twin

    def __call__(self, image: np.ndarray) -> Detections:
        image = np.ascontiguousarray(image)
        check_rgb(image)
        size = size_of(image)
        scaled = scaled_size(size, self.scale(size))
        return self.detect(resize(image, scaled, self.antialias)).rescaled(scaled, size)


def detect_padded(
    detect: Callable[[np.ndarray], Detections],
    image: np.ndarray,
    input_size: Size,
    fill: int = 0,
    *,
    margin: int = 0,
    antialias: bool = True,
) -> Detections:
    """Run `detect` on the image padded to exactly `input_size`.

    An image that does not fit is shrunk first. Up to `margin` pixels of the padding go above and
    to the left. The result is in the image's own pixels, without what lay in the padding alone.
    """
    size = size_of(image)
    width, height = inner = scaled_size(size, min(1.0, _fit(size, input_size)))
    left, top = np.minimum(margin, np.subtract(input_size, inner) // 2).tolist()
    padded = np.full((input_size[1], input_size[0], 3), fill, np.uint8)
    padded[top : top + height, left : left + width] = resize(image, inner, antialias)
    found = detect(padded)
    corners = None if found.corners is None else found.corners - (left, top)
    found = found.replaced(xyxy=found.xyxy - (left, top, left, top), corners=corners)
    is_on_image = ((found.xyxy[:, :2] < inner) & (found.xyxy[:, 2:] >= 0)).all(axis=1)
    return found[is_on_image].rescaled(inner, size)


def rounded_up(size: Size, stride: int) -> Size:
    """The least size that holds `size` and whose sides are multiples of `stride`."""
    return -(-size[0] // stride) * stride, -(-size[1] // stride) * stride


def _fit(size: Size, within: Size) -> float:
    return min(within[0] / size[0], within[1] / size[1])
