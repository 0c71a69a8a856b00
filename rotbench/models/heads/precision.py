"""Keeping geometry in float32 under mixed precision.

bfloat16 has eight bits, so past 1,024 pixels it can only count in eights.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only


def give_float32(module: nn.Module) -> None:
    """Make the module's outputs float32, so that the boxes decoded from them are too."""
    module.register_forward_hook(_outputs_as_float32)


def anchor_in_float32(generator: nn.Module) -> None:
    """torchvision builds anchors in the type of the maps, of which it needs only the shapes."""
    generator.register_forward_pre_hook(_maps_as_float32)


def _outputs_as_float32(module: nn.Module, inputs: Any, outputs: Any) -> Any:
    return tree_map_only(Tensor, Tensor.float, outputs)


def _maps_as_float32(module: nn.Module, inputs: Any) -> Any:
    images, maps = inputs
    return images, [level.new_empty(1, dtype=torch.float32).expand(level.shape) for level in maps]
