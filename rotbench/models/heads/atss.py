"""ATSS (Zhang et al., 2020): each object sets its own IoU threshold for positives."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision import ops

from rotbench.models.heads import HeadShape, dense
from rotbench.models.heads.dense import DenseHead, Predictions
from rotbench.models.heads.neck import pyramid, run_pyramid
from rotbench.models.split import Level, Maps

_NEAREST = 9
_DELTA_UNITS = (0.1, 0.1, 0.2, 0.2)


class Atss(DenseHead):
    nms_iou = 0.6

    def __init__(self, levels: list[Level], classes: int, shape: HeadShape) -> None:
        super().__init__()
        self.classes, self.levels = classes, levels
        self.neck = pyramid(levels, shape)
        tower = partial(dense.tower, shape.width, shape.depth or 4, partial(nn.GroupNorm, 32))
        self.classify = nn.Sequential(tower(), dense.classifier(shape.width, classes))
        self.locate = nn.Sequential(tower(), dense.predictor(shape.width, 4 + 1))
        self.scales = nn.Parameter(torch.ones(len(shape.all_strides)))

    def predict(self, maps: Maps) -> Predictions:
        features = list(run_pyramid(self.neck, maps).values())
        anchors, counts = dense.pyramid_anchors(features, self.levels, side=8)
        located = dense.rows(list(map(self.locate, features)), 5)
        scales = torch.cat([scale.expand(n) for scale, n in zip(self.scales, counts, strict=True)])
        deltas = located[..., :4] * scales[:, None] * anchors.new_tensor(_DELTA_UNITS)
        logits = dense.rows(list(map(self.classify, features)), self.classes)
        return Predictions(logits, dense.shifted(anchors, deltas), located[..., 4], anchors, counts)

    def image_loss(
        self, predicted: Predictions, boxes: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        anchors, owners = assign(predicted.anchors, predicted.counts, boxes)
        targets = dense.one_hot(predicted.logits, anchors, labels[owners])
        loss = dense.focal(predicted.logits, targets).sum()
        sides = dense.margins(dense.centres(predicted.anchors[anchors]), boxes[owners]).view(
            -1, 2, 2
        )
        centreness = (sides.amin(dim=1) / sides.amax(dim=1)).prod(dim=1).sqrt()
        giou = ops.generalized_box_iou_loss(predicted.boxes[anchors], boxes[owners])
        loss += 2 * len(anchors) * (giou * centreness).sum() / centreness.sum().clamp(min=1e-6)
        assert predicted.quality is not None
        quality = predicted.quality[anchors]
        loss += binary_cross_entropy_with_logits(quality, centreness, reduction="sum")
        return loss, targets.sum()


def assign(anchors: Tensor, counts: list[int], boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The positive anchors, and the object of each."""
    points, ious = dense.centres(anchors), ops.box_iou(anchors, boxes)
    distances = (points[:, None] - dense.centres(boxes)).norm(dim=2)
    is_near = torch.cat(
        [
            torch.zeros_like(level, dtype=torch.bool).scatter_(
                0, level.topk(min(_NEAREST, len(level)), dim=0, largest=False).indices, True
            )
            for level in distances.split(counts)
        ]
    )
    candidates = ious.T[is_near.T].view(len(boxes), -1)
    # With few levels the threshold can pass every candidate, and the object would never train.
    thresholds = candidates.mean(dim=1) + candidates.std(dim=1)
    is_good = ious >= thresholds.minimum(0.999 * candidates.amax(dim=1))
    is_inside = dense.margins(points[:, None], boxes).amin(dim=2) > 0.01
    best, owners = torch.where(is_near & is_good & is_inside, ious, -1).max(dim=1)
    [positives] = torch.where(best >= 0)
    return positives, owners[positives]
