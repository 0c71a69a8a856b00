"""Bilinear sampling as weighted sums of whole channel vectors, which suits channels-last maps."""

from itertools import accumulate

import torch
from torch import Tensor
from torchvision.ops import MultiScaleRoIAlign

from rotbench.models.layout import Layout

Taps = tuple[Tensor, Tensor]
"""Cells along one axis and their weights, in a last dimension."""


def taps(positions: Tensor, cells: int | Tensor) -> Taps:
    """The two cells round each position, which counts in cells and is held within the map."""
    last = cells - 1
    positions = positions.clamp(min=0).clamp(max=last)  # type: ignore[arg-type]
    before = positions.floor()
    indices = torch.stack([before, positions.ceil()], dim=-1).long()
    share = positions - before
    return indices, torch.stack([1 - share, share], dim=-1)


def sample(features: Tensor, down: Taps, across: Taps) -> Tensor:
    """One image's (points, channels), for taps whose leading dimensions broadcast together."""
    table = features[0].permute(1, 2, 0).flatten(0, 1)
    return _sample_table(table, (down[0] * features.shape[3], down[1]), across)


def _sample_table(table: Tensor, down: Taps, across: Taps) -> Tensor:
    """From (cells, channels), where `down` gives the index of each row's first cell."""
    indices = (down[0][..., None] + across[0][..., None, :]).flatten(-2).flatten(0, -2)
    weights = (down[1][..., None] * across[1][..., None, :]).reshape(indices.shape)
    return torch.nn.functional.embedding_bag(indices, table, per_sample_weights=weights, mode="sum")


class RoiAlign(MultiScaleRoIAlign):
    """For one image. torchvision's kernel for a CPU takes one channel at a time, on one core."""

    def forward(self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: object) -> Tensor:
        maps = [x[name] for name in self.featmap_names if name in x]
        rows, columns = self.output_size
        levels = self.map_levels(boxes)
        result = maps[0].new_empty(len(levels), maps[0].shape[1], rows * columns)
        for level, (features, scale) in enumerate(zip(maps, self.scales, strict=True)):
            if len(chosen := (levels == level).nonzero()[:, 0]):
                height, width = features.shape[2:]
                down, across = _bins(self, boxes[0][chosen] * scale, width, height)
                result[chosen] = (
                    sample(features, down, across).view(len(chosen), rows * columns, -1).mT
                )
        return result.unflatten(2, (rows, columns))


def align_batch(
    pool: MultiScaleRoIAlign, x: dict[str, Tensor], boxes: Tensor, layout: Layout
) -> Tensor:
    """`pool` on (N, K, 4) boxes, as (N K, C, h, w). A view's maps end where they would alone.

    All levels are one table, since listing the boxes of each would wait for the device.
    """
    maps = [x[name] for name in pool.featmap_names if name in x]
    table = torch.cat([level.permute(0, 2, 3, 1).flatten(0, 2) for level in maps])
    views = torch.arange(len(boxes), device=boxes.device)[:, None].expand(boxes.shape[:2]).flatten()
    boxes = boxes.flatten(0, 1)
    levels = pool.map_levels([boxes])

    def of_level(values: list[int]) -> Tensor:
        return torch.stack([levels.new_full((), value) for value in values])[levels, None]

    areas = [level.shape[2] * level.shape[3] for level in maps]
    starts = [0, *accumulate(len(maps[0]) * area for area in areas)]
    firsts = of_level(starts) + views[:, None] * of_level(areas)
    strides = of_level([round(1 / scale) for scale in pool.scales])
    cells = (layout.padded_sides[views] + strides - 1) // strides
    down, across = _bins(pool, boxes / strides, cells[:, :1], cells[:, 1:])
    widths = of_level([level.shape[3] for level in maps])
    row_starts = down[0] * widths[..., None, None] + firsts[..., None, None]
    sampled = _sample_table(table, (row_starts, down[1]), across)
    return sampled.view(len(boxes), *pool.output_size, -1).permute(0, 3, 1, 2)


def _bins(
    pool: MultiScaleRoIAlign, boxes: Tensor, width: int | Tensor, height: int | Tensor
) -> tuple[Taps, Taps]:
    """The taps down and across every bin of boxes that count in cells."""
    (rows, columns), ratio = pool.output_size, pool.sampling_ratio
    left, top, right, bottom = boxes.T
    down = _bins_along(top, bottom, (-1, rows, 1, 2 * ratio), height)
    return down, _bins_along(left, right, (-1, 1, columns, 2 * ratio), width)


def _bins_along(start: Tensor, end: Tensor, shape: tuple[int, ...], cells: int | Tensor) -> Taps:
    """Points that are over a cell off the map count as zero."""
    ratio = shape[3] // 2
    points = shape[1] * shape[2] * ratio
    shares = (torch.arange(points, device=start.device) + 0.5) / points
    positions = start[:, None] + shares * (end - start).clamp(min=1)[:, None]
    indices, weights = taps(positions, cells)
    weights *= ((positions >= -1) & (positions <= cells))[..., None] / ratio
    return indices.view(shape), weights.view(shape)
