"""Bilinear sampling as weighted sums of whole channel vectors, which suits channels-last maps."""

import torch
from torch import Tensor
from torchvision.ops import MultiScaleRoIAlign

Taps = tuple[Tensor, Tensor]
"""Cells along one axis and their weights, in a last dimension."""


def taps(positions: Tensor, cells: int) -> Taps:
    """The two cells round each position, which counts in cells and is held within the map."""
    positions = positions.clamp(0, cells - 1)
    before = positions.floor()
    indices = torch.stack([before, (before + 1).clamp(max=cells - 1)], dim=-1).long()
    return indices, torch.stack([1 - (positions - before), positions - before], dim=-1)


def sample(features: Tensor, down: Taps, across: Taps) -> Tensor:
    """One image's (points, channels), for taps whose leading dimensions broadcast together."""
    _, channels, _, width = features.shape
    indices = (down[0][..., None] * width + across[0][..., None, :]).flatten(-2).flatten(0, -2)
    weights = (down[1][..., None] * across[1][..., None, :]).reshape(indices.shape)
    table = features[0].permute(1, 2, 0).reshape(-1, channels)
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
                left, top, right, bottom = (boxes[0][chosen] * scale).T
                down = self._bins(top, bottom, (-1, rows, 1), features.shape[2])
                across = self._bins(left, right, (-1, 1, columns), features.shape[3])
                result[chosen] = (
                    sample(features, down, across).view(len(chosen), rows * columns, -1).mT
                )
        return result.unflatten(2, (rows, columns))

    def _bins(self, start: Tensor, end: Tensor, shape: tuple[int, int, int], cells: int) -> Taps:
        """The taps of every bin along one axis. Points over a cell off the map count as zero."""
        points = max(shape) * self.sampling_ratio
        shares = (torch.arange(points) + 0.5) / points
        positions = start[:, None] + shares * (end - start).clamp(min=1)[:, None]
        indices, weights = taps(positions, cells)
        weights *= ((positions >= -1) & (positions <= cells))[..., None] / self.sampling_ratio
        shape_of_taps = *shape, 2 * self.sampling_ratio
        return indices.view(shape_of_taps), weights.view(shape_of_taps)
