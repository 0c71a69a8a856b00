"""What a method is given: one image, and the detector's results in any view of it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from rotbench.detections import Detections
from rotbench.detector import Detector
from rotbench.geometry import Size
from rotbench.methods.pooled_view import PooledView
from rotbench.methods.scaled_image import ScaledImage
from rotbench.methods.view_cache import RenderedView, Request, ViewCache


class View(ABC):
    """A view that is not a turn, such as a mirror image or a part. Equal views are run once."""

    @abstractmethod
    def render(self, pixels: np.ndarray) -> np.ndarray:
        """What the detector is shown, from the (H, W, 3) image at the detector's scale."""

    @abstractmethod
    def carry_back(self, found: Detections, size: Size) -> Detections:
        """From the rendered view's pixels to those of the image, whose size is `size`."""


class Views:
    """One image as one method sees it. It counts what the method uses, as if none were shared.

    The image is the cache's, `quarter_turn` degrees on, so four angles share one cache.
    """

    def __init__(
        self,
        cache: ViewCache,
        detector: Detector,
        quarter_turn: float = 0.0,
        known_angle: float | None = None,
    ) -> None:
        self.detector, self.quarter_turn, self._cache = detector, quarter_turn, cache
        self.known_angle = known_angle
        """The image's roll in degrees counter-clockwise, if the user gave it."""
        self._passes: dict[Hashable, float] = {}
        self._used: set[Hashable] = set()
        self._own_seconds = 0.0

    @property
    def size(self) -> Size:
        """The width and height of the image as it was given, in which all results lie."""
        width, height = self._cache.image.original_size
        return (height, width) if self.quarter_turn % 180 else (width, height)

    @property
    def pixels(self) -> np.ndarray:
        """The (H, W, 3) image at the detector's scale. It is shared, so do not draw on it."""
        return self._cache.image.pixels_at(self.quarter_turn)

    def detect_at(self, angle: float | PooledView, boxes: str = "ellipse") -> Detections:
        """What is found in the image turned by `angle` degrees counter-clockwise, carried back.

        `boxes`, `ellipse` or `corners`, is how a box comes back from an oblique view.
        """
        request = self._detect(angle)
        image, view = self._cache.image, cast(PooledView, request[1])
        self._passes.update(dict.fromkeys(view.pooled_angles, 1.0))
        self._used.update((self.detector, turn) for turn in view.pooled_angles)
        unturned = self._cache.results[request].rotated(image.rotation(view.angle).inverse, boxes)
        as_given = image.rotation(self.quarter_turn)
        return unturned.rotated(as_given, "corners").rescaled(as_given.size, self.size)

    def detect_in(self, view: View) -> Detections:
        """What is found in any other view, carried back. Its pixels count as a share of a pass."""
        request = self._detect(view)
        found, self._passes[request] = self._cache.results[request]
        size = self._cache.image.rotation(self.quarter_turn).size
        return view.carry_back(found, size).rescaled(size, self.size)

    def shared(self, key: Hashable, compute: Callable[[ScaledImage], Any]) -> Any:
        """Something about the image before its `quarter_turn`, computed once for all four."""
        self._used.add(key)
        with self._not_timed():
            return self._cache.remember(key, lambda: compute(self._cache.image))

    def requests(self, views: Iterable[float | PooledView | View]) -> list[Request]:
        """These views as the cache knows them."""
        return [(self.detector, self._turned(view)) for view in views]

    @property
    def passes(self) -> float:
        """Passes of the detector, or of its backbone, that the method has used."""
        return sum(self._passes.values())

    @property
    def seconds(self) -> float:
        return self._own_seconds + sum(self._cache.seconds.get(key, 0) for key in self._used)

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Count the block as the method's own work."""
        start = time.perf_counter()
        yield
        self._own_seconds += time.perf_counter() - start

    @contextmanager
    def _not_timed(self) -> Iterator[None]:
        """The cache times its own work, for every method that uses it."""
        start = time.perf_counter()
        yield
        self._own_seconds -= time.perf_counter() - start

    def _turned(self, view: float | PooledView | View) -> PooledView | RenderedView:
        if isinstance(view, View):
            return RenderedView(view, self.quarter_turn)
        pooled = view if isinstance(view, PooledView) else PooledView(view)
        return pooled.turned(self.quarter_turn)

    def _detect(self, view: float | PooledView | View) -> Request:
        """Have the view's result in the cache, and return its key."""
        [request] = self.requests([view])
        self._used.add(request)
        with self._not_timed():
            self._cache.detect([request])
        return request
