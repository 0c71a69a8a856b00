"""The work on one image, shared among every detector, method and quarter turn that needs it."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rotbench.detector import Detector
from rotbench.methods.batching import BatchSize
from rotbench.methods.pooled_view import PooledView, count_angles
from rotbench.methods.scaled_image import ScaledImage

if TYPE_CHECKING:
    from rotbench.methods.views import View

# For a detector that runs whole. What a batch costs it in memory is not known.
_BATCH_SIZE = 4
_AS_IT_IS, _RENDERING = PooledView(0.0), "rendering"


class RenderedView(NamedTuple):
    """A `View` of the cache's image, once that is `quarter_turn` degrees on."""

    view: View
    quarter_turn: float


Request = tuple[Detector, PooledView | RenderedView]
Job = tuple["ViewCache", Sequence[Request]]


class Wanted(NamedTuple):
    """A result that a cache lacks."""

    cache: ViewCache
    detector: Detector
    view: PooledView


class ViewCache:
    """Remembers each result, and the seconds that it took.

    The result of a `PooledView` is its `Detections`. That of a `RenderedView` is those and the
    share of a pass that they cost.
    """

    def __init__(self, image: ScaledImage) -> None:
        self.image = image
        self.results: dict[Hashable, Any] = {}
        self.seconds: dict[Hashable, float] = {}

    def remember(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        if key not in self.results:
            start = time.perf_counter()
            self.results[key] = compute()
            self.seconds[key] = time.perf_counter() - start
        return self.results[key]

    def detect(self, requests: Iterable[Request]) -> None:
        """Detect for all of these at once, so that those with a view in common share it."""
        detect_together([(self, list(requests))], BatchSize())


def count_passes(requests: Iterable[Request]) -> int:
    """How many distinct views of one image these show to a network."""
    views = {view for _, view in requests}
    turns = [view for view in views if isinstance(view, PooledView)]
    return count_angles(turns) + len(views) - len(turns)


def detect_together(jobs: Iterable[Job], batch_size: BatchSize) -> None:
    """`ViewCache.detect` for several images at once, so that their views share batches."""
    wanted: list[Wanted] = []
    rendered: dict[tuple[ViewCache, RenderedView], ViewCache] = {}
    parts: list[tuple[ViewCache, Request, ViewCache]] = []
    for cache, requests in jobs:
        for detector, view in dict.fromkeys(requests):
            if (detector, view) in cache.results:
                continue
            if isinstance(view, PooledView):
                wanted.append(Wanted(cache, detector, view))
                continue
            if (cache, view) not in rendered:
                rendered[cache, view] = _rendered(cache.image, view)
            wanted.append(Wanted(rendered[cache, view], detector, _AS_IT_IS))
            parts.append((cache, (detector, view), rendered[cache, view]))
    _run(wanted, batch_size)
    for cache, request, part in parts:
        detector = request[0]
        share = 1.0 if detector.input_size else part.image.pixels.size / cache.image.pixels.size
        cache.results[request] = part.results[detector, _AS_IT_IS], share
        keys = _RENDERING, (detector, _AS_IT_IS), (detector, _AS_IT_IS.angle)
        cache.seconds[request] = sum(part.seconds.get(key, 0) for key in keys)


def _rendered(image: ScaledImage, view: RenderedView) -> ViewCache:
    """The view as an image of its own."""
    start = time.perf_counter()
    pixels = view.view.render(image.pixels_at(view.quarter_turn))
    cache = ViewCache(ScaledImage(np.ascontiguousarray(pixels)))
    cache.seconds[_RENDERING] = time.perf_counter() - start
    return cache


def _run(wanted: list[Wanted], batch_size: BatchSize) -> None:
    whole: dict[Detector, list[Wanted]] = defaultdict(list)
    by_backbone: dict[tuple[str, str | None], list[Wanted]] = defaultdict(list)
    for one in wanted:
        if one.detector.backbone is None:
            whole[one.detector].append(one)
        else:
            by_backbone[one.detector.backbone.identity, one.detector.device].append(one)
    for detector, group in whole.items():
        _run_whole(detector, group)
    for group in by_backbone.values():
        # Imported here, so that a detector that needs no torch does not wait for it.
        from rotbench.methods.split_passes import run_split

        run_split(group, batch_size)


def _run_whole(detector: Detector, wanted: list[Wanted]) -> None:
    for first in range(0, len(wanted), _BATCH_SIZE):
        batch = wanted[first : first + _BATCH_SIZE]
        images = [cache.image.pixels_at(view.angle) for cache, _, view in batch]
        start = time.perf_counter()
        results = detector.detect_batch(images)
        seconds = (time.perf_counter() - start) / len(batch)
        for (cache, _, view), found in zip(batch, results, strict=True):
            cache.results[detector, view], cache.seconds[detector, view] = found, seconds
