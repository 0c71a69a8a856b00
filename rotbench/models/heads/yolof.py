"""YOLOF (Chen et al., 2021): one level, a dilated encoder, and uniform matching."""

import torch
from torch import Tensor, nn
from torchvision import ops

from rotbench.models.heads import HeadShape, dense
from rotbench.models.heads.dense import DenseHead, Predictions
from rotbench.models.split import Level, Maps

_ANCHOR_SIDES = [32, 64, 128, 256, 512]
_NEAREST = 4
_LARGEST_SHIFT = 32
_WEAKEST_POSITIVE, _STRONGEST_NEGATIVE = 0.15, 0.7


class _DilatedBlock(nn.Sequential):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__(
            ops.Conv2dNormActivation(width, width // 4, 1),
            ops.Conv2dNormActivation(width // 4, width // 4, 3, dilation=dilation),
            ops.Conv2dNormActivation(width // 4, width, 1),
        )


def _through(module: nn.Module, x: Tensor, is_image: Tensor) -> Tensor:
    """Run the layers with the batch's padding held at zero, as it is round an image on its own.

    The dilations reach across the whole map, so otherwise every cell would learn from padding.
    """
    if isinstance(module, ops.Conv2dNormActivation) or not isinstance(module, nn.Sequential):
        return module(x * is_image)
    result = x
    for layer in module:
        result = _through(layer, result, is_image)
    return x + result if isinstance(module, _DilatedBlock) else result


class Yolof(DenseHead):
    nms_iou = 0.6

    def __init__(self, levels: list[Level], classes: int, shape: HeadShape) -> None:
        super().__init__()
        self.classes, self.level = classes, levels[-1]
        width, depth, per_cell = 2 * shape.width, shape.depth or 4, len(_ANCHOR_SIDES)
        self.neck = nn.Sequential(
            ops.Conv2dNormActivation(self.level.channels, width, 1, activation_layer=None),
            ops.Conv2dNormActivation(width, width, 3, activation_layer=None),
            *(_DilatedBlock(width, dilation) for dilation in (2, 4, 6, 8)),
        )
        self.classify = nn.Sequential(
            dense.tower(width, max(1, depth // 2), nn.BatchNorm2d),
            dense.classifier(width, per_cell * classes),
        )
        self.locate = nn.Sequential(
            dense.tower(width, depth, nn.BatchNorm2d), dense.predictor(width, per_cell * (4 + 1))
        )

    def predict(self, maps: Maps) -> Predictions:
        is_image = maps[-1].any(dim=1, keepdim=True)
        features = _through(self.neck, maps[-1], is_image)
        anchors = dense.square_anchors(
            features, self.level.stride, self.level.offset, _ANCHOR_SIDES
        )
        located = dense.rows([_through(self.locate, features, is_image)], 5)
        deltas, objectness = located.split([4, 1], dim=2)
        logits = dense.rows([_through(self.classify, features, is_image)], self.classes)
        # The logit of the product of the two probabilities.
        logits = logits + objectness - torch.logaddexp(logits, nn.functional.softplus(objectness))
        boxes = dense.shifted(anchors, deltas, _LARGEST_SHIFT)
        return Predictions(logits, boxes, None, anchors, [len(anchors)])

    def image_loss(
        self, predicted: Predictions, boxes: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        found = predicted.boxes.detach()
        nearest = torch.cat([_nearest(found, boxes), _nearest(predicted.anchors, boxes)])
        anchors = nearest.flatten()
        owners = torch.arange(len(boxes), device=boxes.device).repeat(len(nearest))
        is_strong = ops.box_iou(predicted.anchors, boxes)[anchors, owners] >= _WEAKEST_POSITIVE
        counts = ops.box_iou(found, boxes).amax(dim=1) <= _STRONGEST_NEGATIVE
        counts[anchors] = False
        anchors, owners = anchors[is_strong], owners[is_strong]
        counts[anchors] = True
        targets = dense.one_hot(predicted.logits, anchors, labels[owners])
        giou = ops.generalized_box_iou_loss(predicted.boxes[anchors], boxes[owners], "sum")
        return dense.focal(predicted.logits, targets)[counts].sum() + giou, targets.sum()


def _nearest(candidates: Tensor, boxes: Tensor) -> Tensor:
    """For each box, a column of the candidates that are closest in centre and size."""
    candidates, boxes = (ops.box_convert(part, "xyxy", "cxcywh") for part in (candidates, boxes))
    return torch.cdist(candidates, boxes, p=1).topk(_NEAREST, dim=0, largest=False).indices
