"""The pretrained backbones of `HEAD:BACKBONE`."""

from typing import Any

import timm
from torch import Tensor, nn
from torchvision.ops import DeformConv2d

from rotbench.errors import RotbenchError, first_line
from rotbench.models.split import Backbone, Preprocessing

STRIDES = (4, 8, 16, 32)
# The original ImageNet weights, which detectors are usually built on.
_RESNETS = {
    "resnet18": "resnet18.tv_in1k",
    "resnet50": "resnet50.tv_in1k",
    "resnet50_dcn": "resnet50.tv_in1k",
    "resnet101": "resnet101.tv_in1k",
    "resnext101": "resnext101_32x4d.gluon_in1k",
}
_SWINS = {
    "swin_t": ("microsoft/swin-tiny-patch4-window7-224", [2, 2, 6, 2]),
    "swin_s": ("microsoft/swin-small-patch4-window7-224", [2, 2, 18, 2]),
}
BACKBONES = (*_RESNETS, *_SWINS)


class DeformableConv(nn.Module):
    """Version-1 deformable convolution. Its offsets start at zero, so it starts as `conv`."""

    def __init__(self, conv: Any) -> None:
        super().__init__()
        self.offsets = nn.Conv2d(conv.in_channels, 18, 3, conv.stride, padding=1)
        nn.init.zeros_(self.offsets.weight)
        nn.init.zeros_(self.offsets.bias)  # type: ignore[arg-type]
        self.conv = DeformConv2d(conv.in_channels, conv.out_channels, 3, conv.stride, 1, bias=False)
        self.conv.weight = conv.weight

    def forward(self, x: Tensor) -> Tensor:
        # torchvision has no kernel for bfloat16.
        return self.conv(x.float(), self.offsets(x).float())


def build_backbone(name: str, finest: int, steps: Preprocessing, pretrained: bool) -> Backbone:
    """The backbone, giving its stages from stride `finest` on."""
    if name not in BACKBONES:
        raise RotbenchError(f"backbone: expected one of {', '.join(BACKBONES)}, got {name!r}")
    try:
        network = (_swin if name in _SWINS else _resnet)(name, pretrained)
    except Exception as error:  # The hub's clients raise many unrelated types.
        raise RotbenchError(f"{name}: cannot load its weights: {first_line(error)}") from error
    is_resnet = name in _RESNETS
    stages = slice(STRIDES.index(finest), None)
    return Backbone(network, steps, stages=stages, is_convolutional=is_resnet, can_fuse=is_resnet)


def _resnet(name: str, pretrained: bool) -> nn.Module:
    network = timm.create_model(
        _RESNETS[name], pretrained=pretrained, features_only=True, out_indices=(1, 2, 3, 4)
    )
    if name.endswith("_dcn"):
        for block in (*network.layer2, *network.layer3, *network.layer4):
            block.conv2 = DeformableConv(block.conv2)
    return network


def _swin(name: str, pretrained: bool) -> nn.Module:
    from transformers import SwinBackbone, SwinConfig

    from rotbench.models.hub import load_pretrained

    (repository, depths), stages = _SWINS[name], [f"stage{number}" for number in (1, 2, 3, 4)]
    if not pretrained:
        return SwinBackbone(SwinConfig(depths=depths, out_features=stages))
    # A classifier has no norms on its stages' outputs; they start as plain normalisation.
    return load_pretrained(SwinBackbone, repository, "hidden_states_norms", out_features=stages)
