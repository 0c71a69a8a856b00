"""A frozen convolutional network, rewritten for speed with the same result."""

import operator
from copy import deepcopy
from typing import Any, TypeVar

import torch
from torch import Tensor, fx, nn

from rotbench.detectors import winograd

Network = TypeVar("Network", bound=nn.Module)


class FusedConv(nn.Module):
    """A convolution with its BatchNorm folded in, and perhaps a shortcut and a ReLU after it."""

    def __init__(self, conv: nn.Conv2d, norm: nn.Module | None = None) -> None:
        super().__init__()
        weight = conv.weight.detach()
        self.bias = weight.new_zeros(len(weight)) if conv.bias is None else conv.bias.detach()
        if norm is not None:
            state = norm.state_dict()
            gain = state["weight"] * (state["running_var"] + getattr(norm, "eps", 1e-5)).rsqrt()
            weight = weight * gain[:, None, None, None]
            self.bias = state["bias"] + (self.bias - state["running_mean"]) * gain
        self.weight = weight.contiguous(memory_format=torch.channels_last)
        self.geometry: Any = conv.padding, conv.stride, conv.dilation, conv.groups
        self.relu = False
        self._packed: dict[torch.Size | bytes, Tensor] = {}
        self.transformed = winograd.transform_weight(weight) if winograd.suits(conv) else None

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if (
            self.transformed is not None
            and len(x) == 1
            and x[0, 0].numel() >= winograd.FEWEST_CELLS
        ):
            x = winograd.convolve(x, self.transformed, self.bias, self.relu and shortcut is None)
            if shortcut is None:
                return x
        elif x.is_cpu and torch.backends.mkldnn.is_available():
            return self._in_one_kernel(x, shortcut)
        else:
            padding, stride, dilation, groups = self.geometry
            x = torch.conv2d(x, self.weight, self.bias, stride, padding, dilation, groups)
        x = x if shortcut is None else x.add_(shortcut)
        return x.relu_() if self.relu else x

    def _packed_for(self, shape: torch.Size) -> Tensor:
        """oneDNN picks one of a few layouts by the input's shape, and is very slow on another."""
        if shape not in self._packed:
            packed = torch.ops.mkldnn._reorder_convolution_weight(
                self.weight, *self.geometry, shape
            )
            layout = torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            self._packed[shape] = self._packed.setdefault(layout, packed)
        return self._packed[shape]

    def _in_one_kernel(self, x: Tensor, shortcut: Tensor | None) -> Tensor:
        fused = torch.ops.mkldnn._convolution_pointwise
        arguments = self._packed_for(x.shape), self.bias, *self.geometry
        if shortcut is None:
            return fused(x, *arguments, "relu" if self.relu else "none", [], "")
        return fused.binary(
            x, shortcut, *arguments, "add", 1.0, "relu" if self.relu else None, [], None
        )


def with_fast_convolutions(network: Network) -> Network:
    """A copy for inference only. Unlike `fuse`, it needs no trace, so it suits any head."""
    network = deepcopy(network).eval()
    winograd.share_threads()
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Conv2d and winograd.suits(child):
                parent.add_module(name, FusedConv(child))
    return network


def _is_batch_norm(module: nn.Module | None) -> bool:
    return hasattr(module, "running_var") and type(module).__name__.endswith("BatchNorm2d")


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        if isinstance(module, nn.Identity):
            return False
        is_opaque = not any(module.children()) or hasattr(module, "offsets")
        return is_opaque and not isinstance(module, nn.Sequential)


def fuse(network: nn.Module) -> nn.Module:
    """A copy for inference only, on the network's present device."""
    network = deepcopy(network).eval()
    winograd.share_threads()
    traced = fx.GraphModule(network, _Tracer().trace(network))
    order = {node: position for position, node in enumerate(traced.graph.nodes)}

    def module_of(node: fx.Node | None) -> nn.Module | None:
        is_module = node is not None and node.op == "call_module"
        return traced.get_submodule(str(node.target)) if node and is_module else None

    def follower(node: fx.Node) -> fx.Node | None:
        return next(iter(node.users)) if len(node.users) == 1 else None

    def absorb(node: fx.Node, after: fx.Node) -> None:
        after.replace_all_uses_with(node)
        traced.graph.erase_node(after)

    for node in order:
        conv, after = module_of(node), follower(node)
        if not (type(conv) is nn.Conv2d and after and _is_batch_norm(norm := module_of(after))):
            continue
        assert norm
        traced.add_submodule(str(node.target), fused := FusedConv(conv, norm))
        absorb(node, after)
        after = follower(node)
        if after and after.target in (operator.add, operator.iadd):
            [shortcut] = [other for other in after.all_input_nodes if other is not node]
            if order[shortcut] < order[node]:
                absorb(node, after)
                node.args = (*node.args, shortcut)
                after = follower(node)
        if after and type(module_of(after)) is nn.ReLU:
            absorb(node, after)
            fused.relu = True
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced
