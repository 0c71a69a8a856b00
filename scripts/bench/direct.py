"""The methods as one would write them straight from the paper, on the stock models."""

import math
from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchvision.ops import batched_nms
from torchvision.transforms.functional import InterpolationMode, resize, rotate

from rotbench.datasets import Sample
from rotbench.models.split import Found
from scripts.bench.stock import as_tensor, scale_of, stock_detect


class PooledBackbone(nn.Module):
    """Pad to the diagonal, run the stock backbone on each rotation, turn back, take the maximum."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone, self.views = backbone, 1

    def forward(self, pixels: Tensor) -> dict[str, Tensor] | list[Tensor]:
        if self.views == 1:
            return self.backbone(pixels)
        height, width = pixels.shape[2:]
        # Margins of whole cells, so that the image can be cut out of each map again.
        top, left = (
            32 * math.ceil((math.hypot(height, width) - side) / 64) for side in (height, width)
        )
        padded, pooled = nn.functional.pad(pixels, (left, left, top, top)), None

        def stride_of(level: Tensor) -> int:
            return 2 ** round(math.log2(padded.shape[2] / level.shape[2]))

        def turned_back(level: Tensor, angle: float) -> Tensor:
            # About the image's true centre. It costs nothing, and lets the results be compared.
            centre = [(side - 1) / 2 / stride_of(level) + 0.5 for side in padded.shape[:1:-1]]
            return rotate(level, -angle, InterpolationMode.BILINEAR, center=centre)

        for step in range(self.views):
            angle = 360 * step / self.views
            maps = self.backbone(rotate(padded, angle, InterpolationMode.BILINEAR))
            levels = maps.values() if isinstance(maps, dict) else maps
            turned = [turned_back(level, angle) for level in levels]
            pooled = (
                turned if pooled is None else list(map(torch.maximum, pooled, turned, strict=True))
            )
        cut = []
        for level in pooled:
            y, x = top // stride_of(level), left // stride_of(level)
            cut.append(level[:, :, y : level.shape[2] - y, x : level.shape[3] - x])
        return OrderedDict(zip(maps, cut, strict=True)) if isinstance(maps, dict) else cut


def tta4(model: nn.Module, pixels: Tensor) -> Found:
    parts = []
    for quarters in range(4):
        view = pixels.rot90(quarters, (1, 2))
        [(boxes, scores, labels)] = stock_detect(model, [view])
        height, width = view.shape[1:]
        for _ in range(quarters):
            x1, y1, x2, y2 = boxes.T
            boxes, height, width = torch.stack([height - y2, x1, height - y1, x2], 1), width, height
        parts.append((boxes, scores, labels))
    boxes, scores, labels = map(torch.cat, zip(*parts, strict=True))
    kept = batched_nms(boxes, scores, labels, 0.5)[:100]
    return boxes[kept], scores[kept], labels[kept]


def sweep(
    model: nn.Module,
    samples: Sequence[Sample],
    methods: Sequence[str],
    angles: Sequence[float],
    size: int | None,
) -> list[list[Found]]:
    """For each method, what it finds in each image at each angle, with nothing shared."""
    is_detr, device = hasattr(model, "model"), next(model.parameters()).device
    holder, part = (model.model.backbone, "model") if is_detr else (model.backbone, "body")
    backbone, results = PooledBackbone(getattr(holder, part)), [[] for _ in methods]
    setattr(holder, part, backbone)
    for sample in samples:
        photo, scale = as_tensor(sample.read(), device), scale_of(sample, size)
        for own, method in zip(results, methods, strict=True):
            backbone.views = int(method[4:].partition("-")[0]) if method.startswith("ours") else 1
            for angle in angles:
                turned = rotate(photo, angle, InterpolationMode.BILINEAR, expand=True)
                pixels = resize(turned, [round(side * scale) for side in turned.shape[1:]])
                found = (
                    tta4(model, pixels) if method == "tta4" else stock_detect(model, [pixels])[0]
                )
                boxes, scores, labels = (column.cpu() for column in found)
                own.append((boxes / scale, scores, labels))
    setattr(holder, part, backbone.backbone)
    return results
