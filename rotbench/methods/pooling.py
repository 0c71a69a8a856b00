"""Augmented feature pooling: turn each view's maps back, and keep the running maximum."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import torch

from rotbench.errors import RotbenchError
from rotbench.methods.sampling import DeviceViews, turn_back
from rotbench.methods.spec import Pool
from rotbench.methods.views import Views
from rotbench.models.devices import TOO_LARGE, Stopwatch
from rotbench.models.split import Backbone, Maps

# One view already fills a CPU's cores, and a batch only spills out of its caches.
_batch_sizes = defaultdict(lambda: 4, cpu=1)


def pool_views(
    backbone: Backbone,
    views: Views,
    pools: Iterable[Pool],
    timings: dict[float, Stopwatch] | None = None,
) -> Iterator[tuple[Pool, Maps]]:
    """Each pool's maps as soon as they are whole. A view goes through the backbone once.

    `timings` receives the time that each view took.
    """
    waiting = {pool: set(pool.views) for pool in pools}
    running: dict[Pool, Maps] = {}
    # Quarter turns follow each other, since they come from one resampling.
    angles = sorted(set().union(*waiting.values()), key=lambda angle: (round(angle % 90, 6), angle))
    for angle, maps in _view_maps(backbone, views, angles, {} if timings is None else timings):
        by_frame = defaultdict(list)
        for pool, needed in waiting.items():
            if angle in needed:
                by_frame[pool.frame].append(pool)
        for frame, group in by_frame.items():
            aligned = maps
            if angle != frame:
                aligned = turn_back(backbone, maps, views.rotation(angle), views.rotation(frame))
            for pool in group:
                earlier = running.get(pool)
                running[pool] = list(map(torch.maximum, earlier, aligned)) if earlier else aligned
                waiting[pool].remove(angle)
                if not waiting[pool]:
                    yield pool, running.pop(pool) if 0 in pool.turns else _filled(running.pop(pool))


def _filled(maps: Maps) -> Maps:
    """With zeros in the cells that no view reached."""
    return [level.masked_fill(level.isneginf(), 0) for level in maps]


def _view_maps(
    backbone: Backbone, views: Views, angles: Sequence[float], timings: dict[float, Stopwatch]
) -> Iterator[tuple[float, Maps]]:
    """Only views of one padded size share a batch, so that no result depends on the batching."""
    device = backbone.device
    pending, source = list(angles), views if device.type == "cpu" else DeviceViews(views, device)
    while pending:
        shape = backbone.padded(views.rotation(pending[0]).size)
        alike = [angle for angle in pending if backbone.padded(views.rotation(angle).size) == shape]
        batch = alike[: _batch_sizes[device.type]]
        try:
            with Stopwatch(device, len(batch)) as stopwatch:
                maps = backbone([source.image(angle) for angle in batch])
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise RotbenchError(TOO_LARGE) from None
            _batch_sizes[device.type] = len(batch) // 2
            continue
        timings.update(dict.fromkeys(batch, stopwatch))
        for index, angle in enumerate(batch):
            pending.remove(angle)
            yield angle, [level[index : index + 1] for level in maps]
