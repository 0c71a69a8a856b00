"""torchvision's Faster R-CNN, RetinaNet and FCOS families, and the boxes of its other R-CNNs."""

import pickle
import re
from argparse import Namespace
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision import models
from torchvision.models.detection import FCOS, FasterRCNN, KeypointRCNN, RetinaNet

from rotbench.errors import RotbenchError, first_line
from rotbench.models.heads.stock import StockDenseHead, StockRcnnHead
from rotbench.models.runtimes import LoadOptions
from rotbench.models.split import Backbone, Preprocessing, SplitDetector

_COCO_SLOTS = models.detection.FCOS_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
# These sets of COCO weights were trained with no epsilon in their frozen BatchNorm.
_TRAINED_WITHOUT_EPSILON = (
    "fasterrcnn_resnet50_fpn",
    "retinanet_resnet50_fpn",
    "maskrcnn_resnet50_fpn",
    "keypointrcnn_resnet50_fpn",
)
_OTHER_BRANCHES = ("roi_heads.mask_", "roi_heads.keypoint_")


def load(name: str, options: LoadOptions) -> SplitDetector:
    weights = options.weights
    if name not in models.list_models(models.detection):
        known = [name for name in models.list_models(models.detection) if "_fpn" in name]
        raise RotbenchError(f"--model: expected one of {', '.join(known)}, got {name!r}")
    official = models.get_model_weights(name)["DEFAULT"]
    state = _read_weights(weights) if weights else _download(name, official)
    is_official = not weights or weights.name == official.url.rpartition("/")[2]
    epsilon = 0.0 if is_official and name in _TRAINED_WITHOUT_EPSILON else 1e-5
    try:
        model = _construct(name, _slots_in(state, name), epsilon)
        model.load_state_dict(
            {key: value for key, value in state.items() if not key.startswith(_OTHER_BRANCHES)}
        )
    except KeyError, RuntimeError:
        raise RotbenchError(f"{weights}: these are not the weights of {name}") from None
    return wrap(model, name, epsilon).to(options.device)


def load_object(model: Any, options: LoadOptions) -> SplitDetector:
    return wrap(deepcopy(model).float()).to(options.device or str(next(model.parameters()).device))


def _download(name: str, official: Any) -> dict[str, Tensor]:
    try:
        return official.get_state_dict(progress=True, check_hash=True, weights_only=True)
    except (OSError, RuntimeError) as error:
        raise RotbenchError(
            f"{name}: cannot download its weights ({first_line(error)}); "
            f"fetch {official.url} and pass it with --weights"
        ) from error


def _read_weights(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        # The reference scripts keep their options in a Namespace, which holds only data.
        allowed = {Namespace}.difference(torch.serialization.get_safe_globals())
        with torch.serialization.safe_globals(list(allowed)):
            state = torch.load(path, map_location="cpu", weights_only=True)
        state = state.get("model", state.get("state_dict", state))
        return {_unwrapped(key): value for key, value in state.items()}
    except pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, AttributeError:
        raise RotbenchError(
            f"{path}: not a file of plain tensors (pickled code is never run); "
            f"save the model's state_dict()"
        ) from None


def _unwrapped(key: str) -> str:
    """Without what `DataParallel` and `torch.compile` put before a weight's name."""
    return re.sub(r"^(module\.|_orig_mod\.)+", "", key)


def _slots_in(state: dict[str, Tensor], name: str) -> int:
    if "rcnn" in name:
        return len(state["roi_heads.box_predictor.cls_score.bias"])
    anchors = len(state["head.regression_head.bbox_reg.bias"]) // 4
    return len(state["head.classification_head.cls_logits.bias"]) // anchors


def _construct(name: str, slots: int, epsilon: float) -> Any:
    model = models.get_model(name, weights=None, weights_backbone=None, num_classes=slots)
    for module in model.backbone.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eps = epsilon
    return _boxes_only(model)


def _boxes_only(model: Any) -> Any:
    """Masks and keypoints are never scored, so they are not computed."""
    for name, _ in list(model.named_modules()):
        if name.startswith(_OTHER_BRANCHES) and name.count(".") == 1:
            setattr(model.roi_heads, name.partition(".")[2], None)
    return model


def build(architecture: dict[str, Any], labels: list[str], steps: Preprocessing) -> SplitDetector:
    """The architecture with random weights."""
    name, epsilon = architecture["name"], architecture["epsilon"]
    slots = len(labels) + ("rcnn" in name)
    return wrap(_construct(name, slots, epsilon), name, epsilon, labels, steps)


def wrap(
    model: Any,
    name: str | None = None,
    epsilon: float = 1e-5,
    labels: list[str] | None = None,
    steps: Preprocessing | None = None,
) -> SplitDetector:
    if not isinstance(model, FasterRCNN | RetinaNet | FCOS) or not hasattr(model.backbone, "fpn"):
        raise RotbenchError(
            f"expected a Faster R-CNN, RetinaNet or FCOS with an FPN, got {type(model).__name__}; "
            f"pass any other model as a function that returns Detections"
        )
    stock = model.transform
    steps = steps or Preprocessing(
        stock.image_mean, stock.image_std, stock.min_size[-1], stock.max_size, stock.size_divisible
    )
    backbone = Backbone(model.backbone.body, steps)
    kind = StockRcnnHead if isinstance(model, FasterRCNN) else StockDenseHead
    head = kind(_boxes_only(model), model.backbone.fpn, backbone.levels)
    if labels is None:
        slots = head.class_count + isinstance(model, FasterRCNN)
        names = _COCO_SLOTS if slots == len(_COCO_SLOTS) else list(map(str, range(slots)))
        if isinstance(model, KeypointRCNN) and slots == 2:
            names = ["", "person"]
        labels = ["" if name in ("N/A", "__background__") else name for name in names]
        labels = labels[-head.class_count :]
    architecture = {"source": "torchvision", "name": name, "epsilon": epsilon}
    return SplitDetector(name or type(model).__name__, backbone, head, labels, architecture)
