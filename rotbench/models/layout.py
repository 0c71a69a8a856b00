"""Views of unlike sizes in one batch, each with the result that it has alone.

A convolution pads its input with zeros. So if all that lies past a view's own edge is zeroed
before each layer that looks at neighbours, the view cannot tell how large the batch's canvas is.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache

import torch
from torch import Tensor, nn

from rotbench.detector import rounded_up
from rotbench.geometry import Size
from rotbench.models.devices import upload

COARSEST_STRIDE = 32
"""Of a backbone. A mixed batch's canvas is a whole number of these cells."""

_isolated: ContextVar[Layout | None] = ContextVar("layout", default=None)


@dataclass(frozen=True)
class Layout:
    """N views, each at the top left of one canvas."""

    sizes: tuple[Size, ...]
    padded: tuple[Size, ...]
    """Each view's size with the padding that it gets alone."""
    device: torch.device

    @property
    def is_mixed(self) -> bool:
        return len(set(self.padded)) > 1

    @cached_property
    def canvas(self) -> Size:
        width, height = map(max, zip(*self.padded, strict=True))
        return rounded_up((width, height), COARSEST_STRIDE if self.is_mixed else 1)

    @property
    def sides(self) -> Tensor:
        """`sizes` on the device, as (N, 2) integers."""
        return _uploaded(self.sizes, self.padded, self.device)[0]

    @property
    def padded_sides(self) -> Tensor:
        """`padded` on the device, as (N, 2) integers."""
        return _uploaded(self.sizes, self.padded, self.device)[1]

    def is_past_image(self) -> Tensor:
        """(N, H, W): the pixels of the canvas that are no part of each view."""
        return self._is_past(self.sides)

    def is_past_padding(self, level: Tensor) -> Tensor:
        """(N, 1, H, W): the cells of a feature map that each view would not have alone."""
        stride = self.stride_of(level)
        return self._is_past_padding[:, None, ::stride, ::stride]

    def stride_of(self, level: Tensor) -> int:
        """The pixels between the cells of an (N, C, H, W) map of the canvas."""
        return _stride(self.canvas, level)

    def cells(self, stride: int) -> Tensor:
        """(N, 2): the columns and rows of each view's own map at this stride."""
        return (self.padded_sides + (stride - 1)) // stride

    def stacked(self, views: Sequence[list[Tensor]]) -> list[Tensor]:
        """Each level's (N, C, H, W) map of the canvas, from each view's own (1, C, h, w)."""
        if len(views) == 1:
            return views[0]
        return [self._stacked(levels) for levels in zip(*views, strict=True)]

    def _stacked(self, levels: Sequence[Tensor]) -> Tensor:
        if not self.is_mixed:
            return torch.cat(list(levels))
        # A small view's few cells say little about their stride, so the longest is asked.
        longest = max(range(len(levels)), key=lambda index: max(self.padded[index]))
        stride = _stride(self.padded[longest], levels[longest])
        columns, rows = (side // stride for side in self.canvas)
        batch = levels[0].new_zeros(len(levels), rows, columns, levels[0].shape[1])
        batch = batch.permute(0, 3, 1, 2)
        for slot, level in zip(batch, levels, strict=True):
            slot[:, : level.shape[2], : level.shape[3]].copy_(level[0])
        return batch

    def of_view(self, level: Tensor, index: int) -> Tensor:
        """One view's own (1, C, h, w) of a map of the canvas."""
        if not self.is_mixed:
            return level[index : index + 1]
        columns, rows = (-(-side // self.stride_of(level)) for side in self.padded[index])
        return level[index : index + 1, :, :rows, :columns]

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """In the block, the layers that were passed to `isolate` keep each view to itself."""
        token = _isolated.set(self if self.is_mixed else None)
        try:
            yield
        finally:
            _isolated.reset(token)

    @cached_property
    def _is_past_padding(self) -> Tensor:
        return self._is_past(self.padded_sides)

    def _is_past(self, sides: Tensor) -> Tensor:
        x, y = (torch.arange(side, device=self.device) for side in self.canvas)
        return (x >= sides[:, :1])[:, None] | (y >= sides[:, 1:])[:, :, None]


def _stride(size: Size, level: Tensor) -> int:
    return 2 ** round(math.log2(max(size) / max(level.shape[2:])))


def isolate(layer: nn.Module) -> None:
    """Within `Layout.isolated`, zero the layer's input past each view's own edge, in place."""
    layer.register_forward_pre_hook(_zero_past_padding)


def _zero_past_padding(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    if layout := _isolated.get():
        inputs[0].masked_fill_(layout.is_past_padding(inputs[0]), 0)


@lru_cache(1)
def _uploaded(sizes: tuple[Size, ...], padded: tuple[Size, ...], device: torch.device) -> Tensor:
    """A head mostly gets the batch that the backbone has just had, and so needs no second copy."""
    return upload(torch.tensor([sizes, padded]), device)
