"""The stock models, run as their own libraries run them."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from torch import Tensor
from torchvision import models
from torchvision.ops import box_convert
from torchvision.transforms.functional import normalize, pad

from rotbench import AngleSet, Rotation, load_dataset
from rotbench.datasets import Sample
from rotbench.images import resize, scaled_size
from rotbench.models.hub import load_pretrained
from rotbench.models.split import Found

DETR, RCNN = MODELS = "DETR", "Faster R-CNN"
DETR_NAME = "facebook/detr-resnet-50"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
COCO_SLOTS = models.detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]


def stock_model(name: str, pretrained: bool = True) -> torch.nn.Module:
    """On the CPU. Faster R-CNN has a seeded random head, which costs as much as a trained one."""
    torch.manual_seed(0)
    if name == RCNN:
        model = _faster_rcnn(pretrained)
    elif pretrained:
        model = load_pretrained(transformers.AutoModelForObjectDetection, DETR_NAME)
    else:
        backbone = transformers.TimmBackboneConfig(backbone="resnet50", out_indices=[1, 2, 3, 4])
        labels = dict(enumerate(COCO_SLOTS))
        config = transformers.DetrConfig(backbone_config=backbone, id2label=labels)
        model = transformers.DetrForObjectDetection(config)
    if not pretrained:
        # Or else each residual block would double the features.
        for key, weight in model.state_dict().items():
            if key.endswith("bn3.weight"):
                weight.fill_(0.2)
    return model.eval().requires_grad_(False)


@torch.no_grad()
def _faster_rcnn(pretrained: bool) -> torch.nn.Module:
    model = models.detection.fasterrcnn_resnet50_fpn(weights_backbone=None)
    if pretrained:
        weights = timm.create_model("resnet50.tv_in1k", pretrained=True).state_dict()
        del weights["fc.weight"], weights["fc.bias"]
        model.backbone.body.load_state_dict(weights)
    # As with a trained head, some scores pass the floor, and none is for COCO's unused slots.
    scorer = model.roi_heads.box_predictor.cls_score
    scorer.weight *= 10
    scorer.bias[torch.tensor([name == "N/A" for name in COCO_SLOTS])] = -100
    model.transform.resize = lambda image, target: (image, target)
    return model


def scale_of(sample: Sample, size: int | None) -> float:
    """To a long side of `size`, or else by both models' own rule."""
    long, short = max(sample.size), min(sample.size)
    return size / long if size else min(800 / short, 1333 / long)


def at_a_random_angle(sample: Sample, size: int | None) -> np.ndarray:
    """The image as `eval --angles random` shows it."""
    [angle] = AngleSet().of(sample.id)
    rotation = Rotation.of(angle, sample.size)
    return resize(rotation.image(sample.read()), scaled_size(rotation.size, scale_of(sample, size)))


def as_tensor(image: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
    return torch.tensor(image).to(device).permute(2, 0, 1) / 255


@torch.no_grad()
def stock_detect(model: torch.nn.Module, images: Sequence[Tensor]) -> list[Found]:
    """For a batch of (3, H, W) images from 0 to 1, with no resizing."""
    if isinstance(model, models.detection.FasterRCNN):
        return [(one["boxes"], one["scores"], one["labels"]) for one in model(images)]
    height, width = (max(image.shape[axis] for image in images) for axis in (1, 2))

    def padded(image: Tensor) -> Tensor:
        return pad(image, [0, 0, width - image.shape[2], height - image.shape[1]])

    pixels = torch.stack([padded(normalize(image, MEAN, STD)) for image in images])
    masks = torch.cat([padded(torch.ones_like(image[:1])) for image in images])
    outputs = model(pixels, masks.long())
    return list(map(decode_detr, outputs.logits, outputs.pred_boxes, images, strict=True))


def decode_detr(logits: Tensor, boxes: Tensor, image: Tensor) -> Found:
    scores, labels = logits.softmax(dim=1)[:, :-1].max(dim=1)
    sides = boxes.new_tensor(image.shape[:-3:-1] * 2)
    return box_convert(boxes, "cxcywh", "xyxy") * sides, scores, labels


if __name__ == "__main__":
    # DETR over a dataset, in a process that has none of the commands' settings.
    detr = stock_model(DETR)
    for photo in load_dataset(Path(sys.argv[1])).samples:
        stock_detect(detr, [as_tensor(at_a_random_angle(photo, int(sys.argv[2])))])
