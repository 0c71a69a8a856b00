"""The work on one image, shared among every detector, method and quarter turn that needs it."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from rotbench.detections import Detections, Detector
from rotbench.geometry import normalise
from rotbench.methods.spec import UPRIGHT, Pool
from rotbench.methods.views import Views

if TYPE_CHECKING:
    from rotbench.models.split import SplitDetector

Request = tuple[Detector, Pool]


class Scene:
    """Remembers each result, and the time that it took."""

    def __init__(self, views: Views) -> None:
        self.views = views
        self.results: dict[Hashable, Any] = {}
        self.seconds: dict[Hashable, float] = {}

    def once(self, key: Hashable, compute: Callable[..., Any], *arguments: Any) -> Any:
        if key not in self.results:
            start = time.perf_counter()
            self.results[key] = compute(*arguments)
            self.seconds[key] = time.perf_counter() - start
        return self.results[key]

    def run(self, requests: Iterable[Request]) -> None:
        """Detect for all of these at once, so that those with a view in common share it."""
        by_backbone: dict[str, dict[Pool, list[SplitDetector]]] = {}
        for detector, pool in dict.fromkeys(requests):
            if (detector, pool) in self.results:
                continue
            if detector.can_pool:
                split = cast("SplitDetector", detector)
                heads = by_backbone.setdefault(split.backbone.identity, defaultdict(list))
                heads[pool].append(split)
            else:
                self.once((detector, pool), detector.detect, self.views.image(pool.frame))
        for heads in by_backbone.values():
            self._run_backbone(heads)

    def _run_backbone(self, heads: "dict[Pool, list[SplitDetector]]") -> None:
        import torch

        from rotbench.methods.pooling import pool_views
        from rotbench.models.devices import Stopwatch

        backbone = next(iter(heads.values()))[0].backbone
        of_views: dict[float, Stopwatch] = {}
        timings: dict[Hashable, Stopwatch] = {}
        with torch.no_grad():
            for pool, maps in pool_views(backbone, self.views, heads, of_views):
                size = self.views.rotation(pool.frame).size
                for detector in heads[pool]:
                    with Stopwatch(backbone.device) as timings[detector, pool]:
                        self.results[detector, pool] = detector.detect_in(maps, size)
                    timings.update({(detector, view): of_views[view] for view in pool.views})
        self.seconds.update({key: stopwatch.seconds() for key, stopwatch in timings.items()})


@dataclass
class Shot:
    """The image that one method is given: a scene, `turn` degrees on (a multiple of 90).

    It keeps count of what the method uses, as if nothing had been shared.
    """

    scene: Scene
    detector: Detector
    turn: float = 0.0
    known_angle: float | None = None
    _used: set[Hashable] = field(default_factory=set)
    _views: set[float] = field(default_factory=set)

    def request(self, angle: float, pooled: tuple[float, ...] = UPRIGHT) -> Request:
        return self.detector, Pool(normalise(self.turn + angle), pooled)

    def look(self, angle: float, boxes: str, pooled: tuple[float, ...] = UPRIGHT) -> Detections:
        """What the detector finds in the view at `angle`, carried back by the box rule."""
        detector, pool = request = self.request(angle, pooled)
        self.scene.run([request])
        self._views.update(pool.views)
        self._used.update([request, *((detector, view) for view in pool.views)])
        found, views = self.scene.results[request], self.scene.views
        unturned = views.rotation(pool.frame).inverse.boxes(found.xyxy, boxes)
        given = views.rotation(self.turn)
        size = views.original_size[:: -1 if self.turn % 180 else 1]
        return found.moved(given.boxes(unturned)).rescaled(given.size, size)

    def once(self, key: Hashable, compute: Callable[[Views], Any]) -> Any:
        """Something about the scene that all of its quarter turns share."""
        self._used.add(key)
        return self.scene.once(key, compute, self.scene.views)

    @property
    def passes(self) -> int:
        return len(self._views)

    @property
    def seconds(self) -> float:
        return sum(self.scene.seconds.get(key, 0) for key in self._used)
