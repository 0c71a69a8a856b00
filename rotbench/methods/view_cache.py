"""The work on one image, shared among every detector, method and quarter turn that needs it."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, cast

from rotbench.detector import Detector
from rotbench.geometry import Rotation
from rotbench.methods.pooled_view import PooledView
from rotbench.methods.scaled_image import ScaledImage

if TYPE_CHECKING:
    from rotbench.models.split import SplitDetector

Request = tuple[Detector, PooledView]

_BATCH_SIZE = 4


class ViewCache:
    """Remembers each result, and the seconds that it took."""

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
        whole: dict[Detector, list[PooledView]] = defaultdict(list)
        by_backbone: dict[str, dict[PooledView, list[SplitDetector]]] = {}
        for detector, view in dict.fromkeys(requests):
            if (detector, view) in self.results:
                continue
            if detector.backbone is None:
                whole[detector].append(view)
            else:
                heads = by_backbone.setdefault(detector.backbone.identity, defaultdict(list))
                heads[view].append(cast("SplitDetector", detector))
        for detector, views in whole.items():
            self._run_whole(detector, views)
        for heads in by_backbone.values():
            self._run_split(heads)

    def _run_whole(self, detector: Detector, views: list[PooledView]) -> None:
        for first in range(0, len(views), _BATCH_SIZE):
            batch = views[first : first + _BATCH_SIZE]
            images = [self.image.pixels_at(view.angle) for view in batch]
            start = time.perf_counter()
            results = detector.detect_batch(images)
            seconds = (time.perf_counter() - start) / len(batch)
            for view, found in zip(batch, results, strict=True):
                self.results[detector, view], self.seconds[detector, view] = found, seconds

    def _run_split(self, heads: "dict[PooledView, list[SplitDetector]]") -> None:
        import torch

        from rotbench.methods.pooled_maps import pool_views
        from rotbench.models.devices import Stopwatch

        backbone = next(iter(heads.values()))[0].backbone
        of_passes: dict[float, Stopwatch] = {}
        timings: dict[Hashable, Stopwatch] = {}
        with torch.no_grad():
            for maps, shown, views in pool_views(backbone, self.image, heads, of_passes):
                size = self.image.rotation(shown).size
                for detector in {detector for view in views for detector in heads[view]}:
                    with Stopwatch(backbone.device) as stopwatch:
                        found = detector.detect_in(maps, size)
                    for view in views:
                        turn = Rotation.of(view.angle - shown, size)
                        self.results[detector, view] = found.rotated(turn) if turn.angle else found
                        timings[detector, view] = stopwatch
                    for angle in views[0].pooled_angles:
                        timings[detector, angle] = of_passes[angle]
        self.seconds.update({key: stopwatch.seconds() for key, stopwatch in timings.items()})
