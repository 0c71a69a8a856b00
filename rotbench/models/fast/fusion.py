"""A frozen convolutional network, rewritten for speed with the same result."""

import operator
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torchvision.ops import MultiScaleRoIAlign

from rotbench.models.fast import winograd
from rotbench.models.fast.bilinear import RoiAlign
from rotbench.models.fast.onednn import Convolution, Linear, finished, has_onednn
from rotbench.models.layout import isolate


class FusedConv(nn.Module):
    """A convolution with its BatchNorm folded in, and perhaps a shortcut and a ReLU after it."""

    def __init__(
        self, conv: nn.Conv2d, norm: nn.Module | None = None, precision: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        weight = conv.weight.detach()
        bias = weight.new_zeros(len(weight)) if conv.bias is None else conv.bias.detach()
        if norm is not None:
            state = norm.state_dict()
            gain = state["weight"] * (state["running_var"] + getattr(norm, "eps", 1e-5)).rsqrt()
            weight = weight * gain[:, None, None, None]
            bias = state["bias"] + (bias - state["running_mean"]) * gain
        self.precision, self.relu = precision, False
        self.kernel_size, self.padding, self.dilation = (
            conv.kernel_size,
            conv.padding,
            conv.dilation,
        )
        weight, bias = weight.to(precision), bias.to(precision)
        self.direct = Convolution(
            weight, bias, conv.padding, conv.stride, conv.dilation, conv.groups
        )
        suits = precision == torch.float32 and winograd.suits(conv)
        self.winograd = winograd.Winograd(weight, bias) if suits else None

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if not (self.winograd and self.winograd.pays_for(x)):
            return self.direct(x.to(self.precision), shortcut, self.relu)
        x = self.winograd(x, self.relu and shortcut is None)
        return x if shortcut is None else finished(x, shortcut, self.relu)


def with_fast_layers[Network: nn.Module](network: Network) -> Network:
    """A copy for inference only. Unlike `fuse`, it needs no trace, so it suits any network."""
    network = deepcopy(network).eval()
    if not all(map(has_onednn, network.parameters())):
        return network
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if (
                type(child) is nn.Conv2d
                and child.padding_mode == "zeros"
                and not isinstance(child.padding, str)
            ):
                fused = FusedConv(child)
                fused._forward_pre_hooks = child._forward_pre_hooks
                parent.add_module(name, fused)
            elif type(child) is nn.Linear:
                child.__class__ = Linear
            elif type(child) is MultiScaleRoIAlign and vars(child)["sampling_ratio"] > 0:
                child.__class__ = RoiAlign
    return network


def _is_batch_norm(module: nn.Module | None) -> bool:
    return hasattr(module, "running_var") and type(module).__name__.endswith("BatchNorm2d")


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        if isinstance(module, nn.Identity):
            return False
        is_opaque = not any(module.children()) or hasattr(module, "offsets")
        return is_opaque and not isinstance(module, nn.Sequential)


def fuse(network: nn.Module, precision: torch.dtype = torch.float32) -> nn.Module:
    """A copy for inference only, on the network's present device."""
    network = deepcopy(network).eval()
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
        traced.add_submodule(str(node.target), fused := FusedConv(conv, norm, precision))
        absorb(node, after)
        after = follower(node)
        if after and after.target in (operator.add, operator.iadd):
            [shortcut] = [other for other in after.all_input_nodes if other is not node]
            # The sum is written over the shortcut, so nothing may need that afterwards.
            others = [user for user in shortcut.users if user is not after]
            if all(order[other] < order[node] for other in (shortcut, *others)):
                absorb(node, after)
                node.args = (*node.args, shortcut)
                after = follower(node)
        if after and type(module_of(after)) is nn.ReLU:
            absorb(node, after)
            fused.relu = True
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced


def isolate_views(traced: Any) -> bool:
    """Let a fused network keep a mixed batch's views apart, if it is sure that it can."""
    looking_round: list[nn.Module] = []
    for node in traced.graph.nodes:
        if node.op in ("placeholder", "output") or node.target in (operator.add, operator.iadd):
            continue
        layer = traced.get_submodule(node.target) if node.op == "call_module" else None
        if isinstance(layer, FusedConv) and _pads_evenly(layer):
            looking_round += [layer] * (layer.kernel_size != (1, 1))
        elif type(layer) is nn.MaxPool2d and _pads_evenly(layer) and _follows_relu(traced, node):
            # Zeros never win among values that have passed a ReLU, so they stand for padding.
            looking_round.append(layer)
        elif type(layer) is not nn.ReLU:
            return False
    for layer in looking_round:
        isolate(layer)
    return True


def _pads_evenly(layer: Any) -> bool:
    """Whether n cells at stride s always give n / s, rounded up."""
    reach = np.multiply(layer.dilation, np.subtract(layer.kernel_size, 1))
    return not getattr(layer, "ceil_mode", False) and bool(np.all(reach / 2 == layer.padding))


def _follows_relu(traced: Any, node: fx.Node) -> bool:
    [before] = node.all_input_nodes
    layer = traced.get_submodule(before.target) if before.op == "call_module" else None
    return isinstance(layer, FusedConv) and layer.relu
