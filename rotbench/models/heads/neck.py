"""The feature pyramid of the new heads."""

from collections import OrderedDict

from torch import Tensor, nn
from torchvision.ops import FeaturePyramidNetwork
from torchvision.ops.feature_pyramid_network import ExtraFPNBlock, LastLevelMaxPool

from rotbench.models.heads import HeadShape
from rotbench.models.split import Level, Maps


class _CoarserLevels(ExtraFPNBlock):
    """P6 and P7, each a strided convolution of the level before."""

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(width, width, 3, 2, 1) for _ in range(count))

    def forward(self, results: Maps, inputs: Maps, names: list[str]) -> tuple[Maps, list[str]]:
        for index, conv in enumerate(self.convs):
            results.append(conv(results[-1].relu() if index else results[-1]))
            names.append(f"p{6 + index}")
        return results, names


def pyramid(levels: list[Level], shape: HeadShape, by_pooling: bool = False) -> nn.Module:
    extra = len(shape.all_strides) - len(levels)
    coarser = (
        LastLevelMaxPool() if by_pooling and extra == 1 else _CoarserLevels(shape.width, extra)
    )
    return FeaturePyramidNetwork([level.channels for level in levels], shape.width, coarser)


def run_pyramid(neck: nn.Module, maps: Maps) -> dict[str, Tensor]:
    return neck(OrderedDict((str(index), level) for index, level in enumerate(maps)))
