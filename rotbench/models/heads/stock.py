"""torchvision's Faster R-CNN, RetinaNet and FCOS, from their feature pyramid on."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection import FCOS, FasterRCNN, RetinaNet
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.fcos import FCOSHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.ops import MultiScaleRoIAlign
from torchvision.ops.poolers import LevelMapper

from rotbench.geometry import Size
from rotbench.models.heads import HeadShape, batched_rcnn
from rotbench.models.heads.neck import pyramid, run_pyramid
from rotbench.models.heads.precision import anchor_in_float32, give_float32
from rotbench.models.layout import COARSEST_STRIDE, Layout, isolate
from rotbench.models.split import Found, Head, Level, Maps, Target

_RATIOS = (0.5, 1.0, 2.0)


class _StockHead(Head):
    def __init__(self, model: Any, neck: nn.Module, levels: list[Level]) -> None:
        super().__init__()
        del model.backbone
        self.model, self.neck, self.stride = model, neck, levels[0].stride

    def _images(self, maps: Maps, sizes: list[Size]) -> ImageList:
        """What torchvision wants of the images at this point: their shapes, not their pixels."""
        height, width = (self.stride * side for side in maps[0].shape[-2:])
        padded = maps[0].new_empty(1).expand(len(sizes), 3, height, width)
        return ImageList(padded, [(height, width) for width, height in sizes])


class StockRcnnHead(_StockHead):
    def __init__(self, model: Any, neck: nn.Module, levels: list[Level]) -> None:
        super().__init__(model, neck, levels)
        self.class_count = model.roi_heads.box_predictor.cls_score.out_features - 1
        anchor_in_float32(model.rpn.anchor_generator)
        give_float32(model.rpn.head)
        give_float32(model.roi_heads.box_predictor)
        # torchvision guesses these from the first image's unpadded size, wrongly if it is small.
        pool = model.roi_heads.box_roi_pool
        pool.scales = [1 / level.stride for level in levels]
        powers = [level.stride.bit_length() - 1 for level in (levels[0], levels[-1])]
        pool.map_levels = LevelMapper(*powers, pool.canonical_scale, pool.canonical_level)
        layers = [*neck.modules(), *model.rpn.head.modules()]
        for layer in layers:
            if isinstance(layer, nn.Conv2d) and layer.kernel_size != (1, 1):
                isolate(layer)
        is_stock = (type(model.rpn), type(model.roi_heads)) == (RegionProposalNetwork, RoIHeads)
        # A group norm's statistics would take in the canvas beyond the view.
        is_local = not any(isinstance(layer, nn.GroupNorm | nn.InstanceNorm2d) for layer in layers)
        self._takes_batches = is_stock and is_local and pool.sampling_ratio > 0

    def _run(self, maps: Maps, sizes: list[Size], targets: list[Target] | None) -> tuple[Any, Any]:
        features, images = run_pyramid(self.neck, maps), self._images(maps, sizes)
        proposals, rpn_losses = self.model.rpn(images, features, targets)
        found, losses = self.model.roi_heads(features, proposals, images.image_sizes, targets)
        return found, rpn_losses | losses

    def detect(self, maps: Maps, size: Size, limit: int) -> Found:
        self.model.roi_heads.detections_per_img = limit
        [found], _ = self._run(maps, [size], None)
        return found["boxes"], found["scores"], found["labels"] - 1

    def detect_batch(self, views: Sequence[Maps], layout: Layout, limit: int) -> list[Found]:
        # Each level of the pyramid must be just twice the next, as it is on the canvas.
        is_whole = not any(side % COARSEST_STRIDE for size in layout.padded for side in size)
        if len(views) == 1 or not (self._takes_batches and is_whole):
            return super().detect_batch(views, layout, limit)
        rpn, heads = self.model.rpn, self.model.roi_heads
        with layout.isolated():
            features = run_pyramid(self.neck, layout.stacked(views))
            proposals, is_real = batched_rcnn.propose(rpn, list(features.values()), layout)
        candidates = batched_rcnn.classify(heads, features, proposals, is_real, layout)
        return batched_rcnn.best_of_each_view(candidates, layout, heads.nms_thresh, limit)

    def loss(self, maps: Maps, sizes: list[Size], targets: list[Target]) -> Tensor:
        # Label 0 is Faster R-CNN's background.
        targets = [target | {"labels": target["labels"] + 1} for target in targets]
        return _total(self._run(maps, sizes, targets)[1])


class StockDenseHead(_StockHead):
    def __init__(self, model: Any, neck: nn.Module, levels: list[Level]) -> None:
        super().__init__(model, neck, levels)
        anchor_in_float32(model.anchor_generator)
        give_float32(model.head)

    @property
    def class_count(self) -> int:
        return self.model.head.classification_head.num_classes

    def _run(self, maps: Maps, sizes: list[Size]) -> tuple[dict[str, Tensor], Maps, list[int]]:
        features = list(run_pyramid(self.neck, maps).values())
        anchors = self.model.anchor_generator(self._images(maps, sizes), features)
        per_cell = self.model.anchor_generator.num_anchors_per_location()[0]
        counts = [per_cell * level.shape[2] * level.shape[3] for level in features]
        return self.model.head(features), anchors, counts

    def detect(self, maps: Maps, size: Size, limit: int) -> Found:
        self.model.detections_per_img = limit
        outputs, [anchors], counts = self._run(maps, [size])
        by_level = {name: list(values.split(counts, dim=1)) for name, values in outputs.items()}
        [found] = self.model.postprocess_detections(by_level, [anchors.split(counts)], [size[::-1]])
        return found["boxes"], found["scores"], found["labels"]

    def loss(self, maps: Maps, sizes: list[Size], targets: list[Target]) -> Tensor:
        outputs, anchors, counts = self._run(maps, sizes)
        by_level = [counts] if isinstance(self.model, FCOS) else []
        return _total(self.model.compute_loss(targets, outputs, anchors, *by_level))


def _total(losses: dict[str, Tensor]) -> Tensor:
    return torch.stack(list(losses.values())).sum()


def _placeholder(shape: HeadShape) -> nn.Module:
    """All that torchvision's constructors ask of a backbone."""
    module: Any = nn.Identity()
    module.out_channels = shape.width
    return module


def faster_rcnn(levels: list[Level], classes: int, shape: HeadShape) -> Head:
    strides, hidden = shape.all_strides, 4 * shape.width
    # A narrower head is for a slower machine, so it also looks at fewer proposals.
    share = min(1, shape.width / 256)
    model = FasterRCNN(
        _placeholder(shape),
        rpn_anchor_generator=AnchorGenerator([(8 * s,) for s in strides], [_RATIOS] * len(strides)),
        rpn_pre_nms_top_n_train=int(2000 * share),
        rpn_post_nms_top_n_train=int(2000 * share),
        rpn_post_nms_top_n_test=int(1000 * share),
        box_batch_size_per_image=int(512 * share),
        box_roi_pool=MultiScaleRoIAlign([str(index) for index in range(len(levels))], 7, 2),
        box_head=TwoMLPHead(shape.width * 7 * 7, hidden),
        box_predictor=FastRCNNPredictor(hidden, classes + 1),
    )
    return StockRcnnHead(model, pyramid(levels, shape, by_pooling=True), levels)


def retinanet(levels: list[Level], classes: int, shape: HeadShape) -> Head:
    sizes = [[int(4 * s * 2 ** (step / 3)) for step in range(3)] for s in shape.all_strides]
    anchors = AnchorGenerator(sizes, [_RATIOS] * len(sizes))
    model = RetinaNet(_placeholder(shape), classes, anchor_generator=anchors)
    for tower in (model.head.classification_head, model.head.regression_head):
        tower.conv = tower.conv[: shape.depth]
    return StockDenseHead(model, pyramid(levels, shape), levels)


def fcos(levels: list[Level], classes: int, shape: HeadShape) -> Head:
    strides = shape.all_strides
    anchors = AnchorGenerator([(stride,) for stride in strides], [(1.0,)] * len(strides))
    head = FCOSHead(shape.width, 1, classes, num_convs=shape.depth or 4)
    # From torchvision's zero, a side of the box can fall behind its ReLU and never learn.
    nn.init.constant_(head.regression_head.bbox_reg.bias, 2.0)
    model = FCOS(
        _placeholder(shape), classes, anchor_generator=anchors, head=head, score_thresh=0.05
    )
    return StockDenseHead(model, pyramid(levels, shape), levels)
