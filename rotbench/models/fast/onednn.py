"""Layers for inference that call oneDNN themselves, where torch would take a slower way."""

import platform
from collections.abc import Hashable
from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

# Unlike a convolution's, a matrix product's packed weights suit any number of rows.
_USUAL_ROWS = 1024


def has_onednn(weight: Tensor) -> bool:
    # On ARM, torch is built with these operators but keeps away from them itself.
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    if not (weight.is_cpu and is_x86 and torch.backends.mkldnn.is_available()):
        return False
    if weight.dtype == torch.bfloat16:
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return weight.dtype == torch.float32


def finished(x: Tensor, shortcut: Tensor | None, relu: bool) -> Tensor:
    x = x if shortcut is None else x.add_(shortcut)
    return x.relu_() if relu else x


class Linear(nn.Linear):
    """torch gives a matrix product to MKL, which takes twice as long on AMD's processors."""

    @cached_property
    def _packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight.detach(), _USUAL_ROWS)

    def forward(self, x: Tensor) -> Tensor:
        if not x.numel():
            return super().forward(x)
        return torch.ops.mkldnn._linear_pointwise(x, self._packed, self.bias, "none", [], "")


class Convolution:
    """A channels-last convolution, a shortcut and a ReLU: one pass over memory on a CPU."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        padding: Any = (0, 0),
        stride: Any = (1, 1),
        dilation: Any = (1, 1),
        groups: int = 1,
    ) -> None:
        self._weight, self._bias = weight.contiguous(memory_format=torch.channels_last), bias
        self._geometry = padding, stride, dilation, groups
        self._has_onednn = has_onednn(weight)
        self._is_pointwise = weight.shape[2:] == (1, 1)
        self._packed: dict[bytes, Tensor] = {}

    def __call__(self, x: Tensor, shortcut: Tensor | None = None, relu: bool = False) -> Tensor:
        """The result may be written over `shortcut`."""
        if not (self._has_onednn and len(x)):
            padding, stride, dilation, groups = self._geometry
            x = torch.conv2d(x, self._weight, self._bias, stride, padding, dilation, groups)
            return finished(x, shortcut, relu)
        # A wider kernel does much work for each weight, and has a layout for nearly every shape.
        weight = self._packed_for(x.shape) if self._is_pointwise else self._weight
        arguments = weight, self._bias, *self._geometry
        if shortcut is None:
            after = "relu" if relu else "none"
            return torch.ops.mkldnn._convolution_pointwise(x, *arguments, after, [], "")
        add_to = torch.ops.mkldnn._convolution_pointwise_.binary
        return add_to(shortcut, x, *arguments, "add", 1.0, "relu" if relu else None, [], None)

    def _packed_for(self, shape: torch.Size) -> Tensor:
        """oneDNN picks one of a few layouts by the input's shape, and is very slow on another."""
        weight, geometry = self._weight, self._geometry
        known = _layout_for(shape, weight.shape, weight.dtype, geometry, torch.get_num_threads())
        if known.layout not in self._packed:
            packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, shape)
            layout = torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            self._packed.setdefault(layout, packed)
            known.layout = layout
        return self._packed[known.layout]


@lru_cache(4096)
def _layout_for(*work: Hashable) -> SimpleNamespace:
    """Only packing weights tells their layout, so like layers share what one has found out."""
    return SimpleNamespace(layout=None)
