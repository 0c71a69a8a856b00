"""Augmented feature pooling: turn each view's maps back, and keep the running maximum."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from rotbench.detectors.split import Backbone, Level, Maps
from rotbench.geometry import Rotation
from rotbench.methods.spec import Pool
from rotbench.methods.views import Views

# One view already fills a CPU's cores, and a batch only spills out of its caches.
_batch_sizes = defaultdict(lambda: 4, cpu=1)


def pool_views(
    backbone: Backbone,
    views: Views,
    pools: Iterable[Pool],
    seconds: dict[float, float] | None = None,
) -> Iterator[tuple[Pool, Maps]]:
    """Each pool's maps as soon as they are whole. A view goes through the backbone once.

    `seconds` receives the time that each view took.
    """
    waiting = {pool: set(pool.views) for pool in pools}
    running: dict[Pool, Maps] = {}
    # Quarter turns follow each other, since they come from one resampling.
    angles = sorted(set().union(*waiting.values()), key=lambda angle: (round(angle % 90, 6), angle))
    for angle, maps in _view_maps(backbone, views, angles, {} if seconds is None else seconds):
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
    backbone: Backbone, views: Views, angles: Sequence[float], seconds: dict[float, float]
) -> Iterator[tuple[float, Maps]]:
    """Only views of one padded size share a batch, so that no result depends on the batching."""
    device = backbone.device
    pending = list(angles)
    while pending:
        shape = backbone.padded(views.rotation(pending[0]).size)
        alike = [angle for angle in pending if backbone.padded(views.rotation(angle).size) == shape]
        batch, start = alike[: _batch_sizes[device.type]], time.perf_counter()
        try:
            maps = backbone([views.image(angle) for angle in batch])
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
            _batch_sizes[device.type] = len(batch) // 2
            continue
        seconds.update(dict.fromkeys(batch, (time.perf_counter() - start) / len(batch)))
        for index, angle in enumerate(batch):
            pending.remove(angle)
            yield angle, [level[index : index + 1] for level in maps]


def turn_back(backbone: Backbone, maps: Maps, view: Rotation, frame: Rotation) -> Maps:
    """A view's maps on the cells of another view, `frame`, with -inf where they do not reach."""
    return [
        _resample(features, level, view, frame, backbone.padded(frame.size))
        for features, level in zip(maps, backbone.levels, strict=True)
    ]


def _resample(
    features: Tensor, level: Level, view: Rotation, frame: Rotation, padded: tuple[int, int]
) -> Tensor:
    _, channels, height, width = features.shape
    columns, rows = (-(-side // level.stride) for side in padded)
    matrix = view.matrix @ np.vstack([frame.inverse.matrix, [0, 0, 1]])
    (xx, xy, x0), (yx, yy, y0) = matrix.tolist()
    across, down = (
        torch.arange(count, device=features.device) * level.stride + level.offset
        for count in (columns, rows)
    )
    x = (xx * across + (xy * down + x0)[:, None]).flatten()
    y = (yx * across + (yy * down + y0)[:, None]).flatten()
    is_outside = (x < 0) | (x > view.size[0]) | (y < 0) | (y > view.size[1])

    def neighbours(position: Tensor, count: int) -> tuple[Tensor, Tensor]:
        cell = ((position - level.offset) / level.stride).clamp(0, count - 1)
        before = cell.floor()
        indices = torch.stack([before, (before + 1).clamp(max=count - 1)], dim=1).long()
        return indices, torch.stack([1 - (cell - before), cell - before], dim=1)

    (left, left_weights), (top, top_weights) = neighbours(x, width), neighbours(y, height)
    indices = (top[:, :, None] * width + left[:, None]).flatten(1)
    weights = (top_weights[:, :, None] * left_weights[:, None]).flatten(1).to(features.dtype)
    # Bilinear sampling as a weighted sum of four rows, which beats `grid_sample` on many channels.
    table = features[0].permute(1, 2, 0).reshape(-1, channels)
    sampled = torch.nn.functional.embedding_bag(
        indices, table, per_sample_weights=weights, mode="sum"
    )
    sampled[is_outside] = -torch.inf
    return sampled.view(1, rows, columns, channels).permute(0, 3, 1, 2)
