"""FSAF (Zhu et al., 2019): each object trains on the level where its loss is lowest."""

import torch
from torch import Tensor, nn
from torchvision import ops

from rotbench.models.heads import HeadShape, dense
from rotbench.models.heads.dense import DenseHead, Predictions
from rotbench.models.heads.neck import pyramid, run_pyramid
from rotbench.models.split import Level, Maps

_CENTRAL_SHARE = 0.2


class Fsaf(DenseHead):
    nms_iou = 0.5

    def __init__(self, levels: list[Level], classes: int, shape: HeadShape) -> None:
        super().__init__()
        self.classes, self.levels = classes, levels
        self.neck = pyramid(levels, shape)
        towers = [dense.tower(shape.width, shape.depth or 4, None) for _ in range(2)]
        self.classify = nn.Sequential(towers[0], dense.classifier(shape.width, classes))
        self.locate = nn.Sequential(towers[1], dense.predictor(shape.width, 4, bias=0.25))

    def predict(self, maps: Maps) -> Predictions:
        features = list(run_pyramid(self.neck, maps).values())
        cells, counts = dense.pyramid_anchors(features, self.levels, side=1)
        points, strides = dense.centres(cells), cells[:, 2:3] - cells[:, :1]
        reach = dense.rows(list(map(self.locate, features)), 4)
        # Clamped in value only: a plain ReLU would leave a collapsed side with no gradient.
        reach = (reach + (reach.clamp(min=1e-3) - reach).detach()) * 4 * strides
        boxes = torch.cat([points - reach[..., :2], points + reach[..., 2:]], dim=-1)
        logits = dense.rows(list(map(self.classify, features)), self.classes)
        return Predictions(logits, boxes, None, cells, counts)

    def image_loss(
        self, predicted: Predictions, boxes: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        middle = dense.centres(boxes).repeat(1, 2)
        is_central = ops.box_iou(predicted.anchors, middle + (boxes - middle) * _CENTRAL_SHARE) > 0
        smallest, owners = torch.where(is_central, ops.box_area(boxes), torch.inf).min(dim=1)
        [cells] = torch.where(smallest.isfinite())
        owners = owners[cells]
        targets = dense.one_hot(predicted.logits, cells, labels[owners])
        class_loss = dense.focal(predicted.logits, targets)
        ious = ops.box_iou(predicted.boxes[cells], boxes).gather(1, owners[:, None])[:, 0]
        box_loss = -ious.clamp(min=1e-6).log()

        level_of = torch.repeat_interleave(cells.new_tensor(predicted.counts))[cells]
        cost = (class_loss[cells].sum(dim=1) + box_loss).detach()
        totals = cost.new_zeros(len(boxes), len(predicted.counts), 2)
        totals.index_put_((owners, level_of), torch.stack([cost, torch.ones_like(cost)], 1), True)
        best_level = (totals[..., 0] / totals[..., 1]).nan_to_num(torch.inf).argmin(dim=1)
        is_chosen = level_of == best_level[owners]
        # An object's central cells on the other levels are neither right nor wrong.
        counted = 1 - dense.one_hot(class_loss, cells[~is_chosen], labels[owners[~is_chosen]])
        return (class_loss * counted).sum() + box_loss[is_chosen].sum(), is_chosen.sum()
