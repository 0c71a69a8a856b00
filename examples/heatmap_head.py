"""A head of your own: after `HEADS["heatmap"] = KIND`, `heatmap:resnet18` trains and runs."""

import torch
from torch import nn
from torchvision import ops

from rotbench.models.assembled import HeadKind
from rotbench.models.heads import dense


class HeatmapHead(dense.DenseHead):
    """On one level, the cell nearest to an object's centre predicts its class and its box."""

    nms_iou = 0.5

    def __init__(self, levels, classes, shape):
        super().__init__()
        self.level, self.classes = levels[0], classes
        self.tower = nn.Sequential(nn.Conv2d(self.level.channels, shape.width, 1), nn.ReLU())
        self.classify = dense.classifier(shape.width, classes)
        self.locate = dense.predictor(shape.width, 4)

    def predict(self, maps):
        features, stride = self.tower(maps[0]), self.level.stride
        anchors = dense.square_anchors(features, stride, self.level.offset, [4 * stride])
        logits = dense.rows([self.classify(features)], self.classes)
        boxes = dense.shifted(anchors, dense.rows([self.locate(features)], 4))
        return dense.Predictions(logits, boxes, None, anchors, [len(anchors)])

    def image_loss(self, predicted, boxes, labels):
        cells = torch.cdist(dense.centres(boxes), dense.centres(predicted.anchors)).argmin(dim=1)
        targets = dense.one_hot(predicted.logits, cells, labels)
        box_loss = ops.generalized_box_iou_loss(predicted.boxes[cells], boxes, "sum")
        return dense.focal(predicted.logits, targets).sum() + box_loss, targets.sum()


KIND = HeadKind(HeatmapHead, strides=(16, 32))
