"""Turning a view's feature maps back, on the device where they are."""

import numpy as np
import torch
from torch import Tensor

from rotbench.geometry import Rotation, Size
from rotbench.models.fast.bilinear import sample, taps
from rotbench.models.split import Backbone, Level, Maps


def _positions(
    matrix: np.ndarray, cells: Size, stride: int, offset: float, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Where `matrix` takes the centre of each cell. Plain numbers need no copy to the device."""
    (xx, xy, x0), (yx, yy, y0) = matrix.tolist()
    across, down = (torch.arange(count, device=device) * stride + offset for count in cells)
    return xx * across + (xy * down + x0)[:, None], yx * across + (yy * down + y0)[:, None]


def turn_back(backbone: Backbone, maps: Maps, view: Rotation, target: Rotation) -> Maps:
    """A view's maps on the cells of another view, `target`, with -inf where they do not reach."""
    return [
        _resample(features, level, view, target, backbone.padded(target.size))
        for features, level in zip(maps, backbone.levels, strict=True)
    ]


def _resample(
    features: Tensor, level: Level, view: Rotation, target: Rotation, padded: Size
) -> Tensor:
    _, channels, height, width = features.shape
    columns, rows = (-(-side // level.stride) for side in padded)
    matrix = view.matrix @ np.vstack([target.inverse.matrix, [0, 0, 1]])
    centres = _positions(matrix, (columns, rows), level.stride, level.offset, features.device)
    x, y = map(torch.flatten, centres)
    is_outside = (x < 0) | (x > view.size[0]) | (y < 0) | (y > view.size[1])
    down = taps((y - level.offset) / level.stride, height)
    sampled = sample(features, down, taps((x - level.offset) / level.stride, width))
    if sampled.is_cpu:
        sampled[is_outside.nonzero()[:, 0]] = -torch.inf
    else:
        # A pass over every cell, since listing the few outside would wait for the device.
        sampled.masked_fill_(is_outside[:, None], -torch.inf)
    return sampled.view(1, rows, columns, channels).permute(0, 3, 1, 2)
