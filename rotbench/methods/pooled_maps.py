"""Feature pooling's arithmetic: turn each view's maps back, and keep running totals."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from rotbench.errors import RotbenchError
from rotbench.methods.pooled_view import PooledView
from rotbench.methods.sampling import DeviceImage, turn_back
from rotbench.methods.scaled_image import ScaledImage
from rotbench.models.devices import TOO_LARGE, Stopwatch
from rotbench.models.split import Backbone, Maps

# One view already fills a CPU's cores, and a batch only spills out of its caches.
BATCH_SIZES = {"cpu": 1, "accelerator": 4}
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
        self.maximum = list(map(torch.maximum, self.maximum, aligned)) if self.maximum else aligned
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


def pool_views(
    backbone: Backbone,
    image: ScaledImage,
    views: Iterable[PooledView],
    timings: dict[float, Stopwatch] | None = None,
) -> Iterator[PooledMaps]:
    """Each view's pooled maps as soon as they are whole. An angle passes the backbone once.

    `timings` receives the time that each pass took.
    """
    views, timings = list(views), {} if timings is None else timings
    source = image if backbone.device.type == "cpu" else DeviceImage(image, backbone.device)
    deciding = {turn.angle for view in views for turn in _candidates(view) if view.turns_upright}
    held = dict(_passes(backbone, source, deciding, timings))
    served = defaultdict(list)
    for view in views:
        served[_most_upright(view, held) if view.turns_upright else view].append(view)

    running = {view: (_RunningBlend if view.blend else _RunningMaximum)(view) for view in served}
    others = {angle for view in views for angle in view.pooled_angles} - deciding
    first = ((angle, held.pop(angle)) for angle in list(held))
    for angle, maps in chain(first, _passes(backbone, source, others, timings)):
        by_target = defaultdict(list)
        for view, totals in running.items():
            if angle in totals.waiting:
                by_target[view.angle].append(view)
        for target, group in by_target.items():
            aligned = maps
            if angle != target:
                aligned = turn_back(backbone, maps, image.rotation(angle), image.rotation(target))
            for view in group:
                running[view].add(angle, maps, aligned)
                if not running[view].waiting:
                    yield PooledMaps(running.pop(view).result(), view.angle, served[view])


def _candidates(view: PooledView) -> list[PooledView]:
    """Its quarter turns, in an order that is the same for all four."""
    return sorted((view.turned(90 * turn) for turn in range(4)), key=lambda turn: turn.angle)


def _most_upright(view: PooledView, maps: dict[float, Maps]) -> PooledView:
    assert view.blend
    candidates = _candidates(view)
    scores = [view.blend.uprightness_of(maps[turn.angle]) for turn in candidates]
    return candidates[int(torch.stack(scores).argmax())]


def _passes(
    backbone: Backbone,
    image: ScaledImage | DeviceImage,
    angles: Iterable[float],
    timings: dict[float, Stopwatch],
) -> Iterator[tuple[float, Maps]]:
    """Only views of one padded size share a batch, so that no result depends on the batching."""
    device = backbone.device
    # Quarter turns follow each other, since they come from one resampling.
    pending = sorted(angles, key=lambda angle: (round(angle % 90, 6), angle))
    batch_size = BATCH_SIZES["cpu" if device.type == "cpu" else "accelerator"]
    while pending:
        shape = backbone.padded(image.rotation(pending[0]).size)
        alike = [angle for angle in pending if backbone.padded(image.rotation(angle).size) == shape]
        batch = alike[:batch_size]
        try:
            with Stopwatch(device, len(batch)) as stopwatch:
                maps = backbone([image.pixels_at(angle) for angle in batch])
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise RotbenchError(TOO_LARGE) from None
            batch_size = len(batch) // 2
            continue
        timings.update(dict.fromkeys(batch, stopwatch))
        for index, angle in enumerate(batch):
            pending.remove(angle)
            yield angle, [level[index : index + 1] for level in maps]
