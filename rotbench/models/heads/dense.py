"""What ATSS, FSAF and YOLOF share: towers, anchors, focal loss and post-processing."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torchvision import ops

from rotbench.geometry import Size
from rotbench.models.split import Head, Level, Maps, Target

PRIOR_LOGIT = math.log(0.01 / 0.99)
_SCORE_FLOOR = 0.05
_CANDIDATES = 3000
_LARGEST_LOG_GROWTH = math.log(1000 / 16)


@dataclass(frozen=True)
class Predictions:
    """A row for each anchor of each level, after a batch dimension until it is indexed."""

    logits: Tensor
    boxes: Tensor
    quality: Tensor | None
    """The logit of a factor on the score."""
    anchors: Tensor
    counts: list[int]
    """Anchors on each level."""

    def __getitem__(self, image: int) -> Predictions:
        quality = None if self.quality is None else self.quality[image]
        return Predictions(
            self.logits[image], self.boxes[image], quality, self.anchors, self.counts
        )


class DenseHead(Head):
    nms_iou: float

    @abstractmethod
    def predict(self, maps: Maps) -> Predictions: ...

    @abstractmethod
    def image_loss(
        self, predicted: Predictions, boxes: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For an image with objects: the summed loss, and how many positives it has."""

    def loss(self, maps: Maps, sizes: list[Size], targets: list[Target]) -> Tensor:
        batch = self.predict(maps)
        total = positives = batch.logits.new_zeros((), dtype=torch.float32)
        for image, target in enumerate(targets):
            predicted = batch[image]
            if len(target["boxes"]):
                loss, count = self.image_loss(predicted, target["boxes"], target["labels"])
                total, positives = total + loss, positives + count
            else:
                total = total + focal(predicted.logits, torch.zeros_like(predicted.logits)).sum()
        return total / positives.clamp(min=1)

    def detect(self, maps: Maps, size: Size, limit: int) -> tuple[Tensor, Tensor, Tensor]:
        predicted = self.predict(maps)[0]
        scores = predicted.logits.sigmoid()
        rows, labels = torch.where(scores > _SCORE_FLOOR)
        scores = scores[rows, labels]
        if predicted.quality is not None:
            scores = scores * predicted.quality[rows].sigmoid()
        scores, best = scores.topk(min(_CANDIDATES, len(scores)))
        boxes, labels = (
            ops.clip_boxes_to_image(predicted.boxes[rows[best]], size[::-1]),
            labels[best],
        )
        kept = ops.batched_nms(boxes, scores, labels, self.nms_iou)[:limit]
        return boxes[kept], scores[kept], labels[kept]


def tower(width: int, depth: int, norm: Callable[[int], nn.Module] | None) -> nn.Sequential:
    layers = [ops.Conv2dNormActivation(width, width, norm_layer=norm) for _ in range(depth)]
    return nn.Sequential(*layers)


def predictor(width: int, outputs: int, bias: float = 0.0) -> nn.Conv2d:
    conv = nn.Conv2d(width, outputs, 3, padding=1)
    nn.init.normal_(conv.weight, std=0.01)
    nn.init.constant_(conv.bias, bias)  # type: ignore[arg-type]
    return conv


def classifier(width: int, outputs: int) -> nn.Conv2d:
    return predictor(width, outputs, bias=PRIOR_LOGIT)


def rows(maps: Maps, columns: int) -> Tensor:
    """(N, A * columns, H, W) on each level, as one (N, anchors, columns) in float32."""
    by_level = [level.permute(0, 2, 3, 1).reshape(len(level), -1, columns) for level in maps]
    return torch.cat(by_level, dim=1).float()


def pyramid_anchors(features: Maps, levels: list[Level], side: int) -> tuple[Tensor, list[int]]:
    """One square of `side` strides on every cell, and how many each level has."""
    by_level = []
    for index, level in enumerate(features):
        # The neck's extra levels have their first cell where the backbone's last level has it.
        stride, offset = levels[0].stride << index, levels[min(index, len(levels) - 1)].offset
        by_level.append(square_anchors(level, stride, offset, [side * stride]))
    return torch.cat(by_level), list(map(len, by_level))


def square_anchors(level: Tensor, stride: int, offset: float, sides: list[int]) -> Tensor:
    """A square of each side on every cell, in the order of `rows`."""
    y, x = (torch.arange(n, device=level.device) * stride + offset for n in level.shape[2:])
    cells = torch.cartesian_prod(y, x).flip(1)[:, None].float()
    halves = cells.new_tensor(sides)[:, None] / 2
    return torch.cat([cells - halves, cells + halves], dim=2).reshape(-1, 4)


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


class _Limit(torch.autograd.Function):
    """A clamp that keeps the gradients which lead back inside, so that no value sticks past it."""

    @staticmethod
    def forward(context: Any, values: Tensor, limit: float) -> Tensor:
        limited = values.clamp(-limit, limit)
        context.save_for_backward(values - limited)
        return limited

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        [excess] = context.saved_tensors
        return gradient * (gradient * excess >= 0), None


def shifted(anchors: Tensor, deltas: Tensor, largest_shift: float = math.inf) -> Tensor:
    """Anchors moved by a share of their size, and grown by a factor given as its logarithm."""
    sides = anchors[:, 2:] - anchors[:, :2]
    middle = centres(anchors) + _Limit.apply(deltas[..., :2] * sides, largest_shift)
    halves = sides / 2 * deltas[..., 2:].clamp(max=_LARGEST_LOG_GROWTH).exp()
    return torch.cat([middle - halves, middle + halves], dim=-1)


def margins(points: Tensor, boxes: Tensor) -> Tensor:
    """Distances from points to the left, top, right and bottom of boxes, positive inside."""
    return torch.cat([points - boxes[..., :2], boxes[..., 2:] - points], dim=-1)


def focal(logits: Tensor, targets: Tensor) -> Tensor:
    return ops.sigmoid_focal_loss(logits, targets, alpha=0.25, gamma=2)


def one_hot(logits: Tensor, anchors: Tensor, labels: Tensor) -> Tensor:
    targets = torch.zeros_like(logits)
    targets[anchors, labels] = 1
    return targets
