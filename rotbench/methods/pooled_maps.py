"""Feature pooling's arithmetic: turn each view's maps back, and keep running totals."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rotbench.geometry import Size
from rotbench.methods.batching import BatchSize, batches
from rotbench.methods.pooled_view import PooledView
from rotbench.methods.sampling import turn_back
from rotbench.methods.scaled_image import ScaledImage
from rotbench.models.devices import Stopwatch, TooLarge
from rotbench.models.split import Backbone, Maps
from rotbench.system.threads import in_threads

_LARGEST_LOG_WEIGHT = 30


class PooledMaps(NamedTuple):
    maps: Maps
    angle: float
    """Of the view that the maps show."""
    views: list[PooledView]
    """The views that were asked for, of which that is one or a quarter turn."""


class _RunningMaximum:
    def __init__(self, view: PooledView) -> None:
        self.view, self.waiting = view, set(view.pooled_angles)
        self.maximum: Maps = []

    def add(self, angle: float, maps: Maps, aligned: Maps) -> None:
        """Take in one view's `maps`, which are `aligned` to the head's view."""
        if self.maximum:
            aligned = list(map(torch.maximum, self.maximum, aligned, strict=True))
        self.maximum = aligned
        self.waiting.remove(angle)

    def result(self) -> Maps:
        if 0 in self.view.offsets:
            return self.maximum
        # Without the view's own maps, there are cells that no view reached.
        return [level.masked_fill(level.isneginf(), 0) for level in self.maximum]


class _RunningBlend(_RunningMaximum):
    """The three maps that a `Blend` mixes, stacked along the first dimension."""

    def __init__(self, view: PooledView) -> None:
        super().__init__(view)
        self.own: Maps = []
        self.sums: Maps = []
        self.weights: Maps = []
        self.first_score: Tensor | None = None

    def add(self, angle: float, maps: Maps, aligned: Maps) -> None:
        super().add(angle, maps, aligned)
        assert self.view.blend
        score = self.view.blend.uprightness_of(maps)
        if self.first_score is None:
            self.first_score = score
            self.sums = [torch.zeros_like(level) for level in aligned]
            self.weights = [torch.zeros_like(level[:, :1]) for level in aligned]
        if angle == self.view.angle:
            self.own = aligned
        weight = (score - self.first_score).clamp(-_LARGEST_LOG_WEIGHT, _LARGEST_LOG_WEIGHT).exp()
        for level, total, weights in zip(aligned, self.sums, self.weights, strict=True):
            total.addcmul_(level.nan_to_num(nan=torch.nan, neginf=0), weight)
            weights.add_(level[:, :1].isfinite() * weight)

    def result(self) -> Maps:
        levels = zip(self.own, self.sums, self.weights, self.maximum, strict=True)
        return [torch.cat([own, total / weight, most]) for own, total, weight, most in levels]


class Pooling:
    """The views of one image, pooled from the maps of its `angles`, which may come in any order."""

    def __init__(self, backbone: Backbone, image: ScaledImage, views: Iterable[PooledView]) -> None:
        self.backbone, self.image, self._views = backbone, image, list(views)
        turning = [view for view in self._views if view.turns_upright]
        self._deciding = {turn.angle for view in turning for turn in _candidates(view)}
        # Quarter turns follow each other, since they come from one resampling.
        self.angles = sorted(
            {angle for view in self._views for angle in view.pooled_angles},
            key=lambda angle: (angle not in self._deciding, round(angle % 90, 6), angle),
        )
        self.timings: dict[float, Stopwatch] = {}
        """Of each angle's pass."""
        self._held: dict[float, Maps] = {}
        self._served: dict[PooledView, list[PooledView]] = defaultdict(list)
        self._running: dict[PooledView, _RunningMaximum] = {}

    def size_of(self, pooled: PooledMaps) -> Size:
        return self.image.rotation(pooled.angle).size

    def add(self, angle: float, maps: Maps) -> Iterator[PooledMaps]:
        """Take in one angle's maps, and give the views that are now whole."""
        self._held[angle] = maps
        if not self._served:
            if not self._deciding <= self._held.keys():
                return
            self._choose_views()
        for held in list(self._held):
            yield from self._pool(held, self._held.pop(held))

    def _choose_views(self) -> None:
        for view in self._views:
            shown = _most_upright(view, self._held) if view.turns_upright else view
            self._served[shown].append(view)
        for view in self._served:
            self._running[view] = (_RunningBlend if view.blend else _RunningMaximum)(view)

    def _pool(self, angle: float, maps: Maps) -> Iterator[PooledMaps]:
        by_target, rotation = defaultdict(list), self.image.rotation
        for view, totals in self._running.items():
            if angle in totals.waiting:
                by_target[view.angle].append(view)
        for target, group in by_target.items():
            aligned = maps
            if angle != target:
                aligned = turn_back(self.backbone, maps, rotation(angle), rotation(target))
            for view in group:
                self._running[view].add(angle, maps, aligned)
                if not self._running[view].waiting:
                    pooled = self._running.pop(view).result()
                    yield PooledMaps(pooled, view.angle, self._served[view])


def pool_views(
    backbone: Backbone, image: ScaledImage, views: Iterable[PooledView]
) -> Iterator[PooledMaps]:
    """Each view's pooled maps as soon as they are whole. An angle passes the backbone once."""
    for ready in pool_together([Pooling(backbone, image, views)], BatchSize()):
        yield from (pooled for _, pooled in ready)


def pool_together[AnyPooling: Pooling](
    poolings: Sequence[AnyPooling], batch_size: BatchSize
) -> Iterator[list[tuple[AnyPooling, PooledMaps]]]:
    """Pass several images' angles through their backbone, and give what each batch made whole."""
    pending = [(pooling, angle) for pooling in poolings for angle in pooling.angles]
    while pending:
        backbone = poolings[0].backbone
        sizes = [backbone.padded(pooling.image.rotation(angle).size) for pooling, angle in pending]
        plan = batches(sizes, batch_size.on(backbone.device), backbone.mixes_sizes)
        planned, pending = [[pending[index] for index in batch] for batch in plan], []
        for number, batch in enumerate(planned):
            try:
                ready = _passed(backbone, batch)
            except torch.OutOfMemoryError:
                if not batch_size.halve(len(batch)):
                    raise TooLarge from None
                pending = [one for later in planned[number:] for one in later]
                break
            yield [
                (pooling, pooled)
                for pooling, angle in batch
                for pooled in pooling.add(angle, ready.pop(0))
            ]


def _passed(backbone: Backbone, batch: Sequence[tuple[Pooling, float]]) -> list[Maps]:
    def pixels_of(one: tuple[Pooling, float]) -> np.ndarray:
        return one[0].image.pixels_at(one[1])

    with Stopwatch(backbone.device, len(batch)) as stopwatch:
        maps = backbone.maps_of_each(in_threads(pixels_of, batch))
    for pooling, angle in batch:
        pooling.timings[angle] = stopwatch
    return maps


def _candidates(view: PooledView) -> list[PooledView]:
    """Its quarter turns, in an order that is the same for all four."""
    return sorted((view.turned(90 * turn) for turn in range(4)), key=lambda turn: turn.angle)


def _most_upright(view: PooledView, maps: dict[float, Maps]) -> PooledView:
    assert view.blend
    candidates = _candidates(view)
    scores = [view.blend.uprightness_of(maps[turn.angle]) for turn in candidates]
    return candidates[int(torch.stack(scores).argmax())]
