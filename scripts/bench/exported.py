"""The stock models in OpenVINO, in float32, for inputs of any size."""

import io
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.image_list import ImageList

from rotbench.geometry import Size
from rotbench.models import load_detector
from rotbench.models.heads.neck import run_pyramid
from rotbench.models.split import Found, Head, Maps, SplitDetector
from scripts.bench.stock import MEAN, STD, decode_detr

Compiled = Callable[..., list[Tensor]]


class _Function(nn.Module):
    def __init__(self, function: Callable, weights: nn.Module) -> None:
        super().__init__()
        self.function, self.weights = function, weights

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(*inputs))


def to_onnx(
    function: Callable, weights: nn.Module, examples: Sequence[Tensor], axes: Sequence[int] = (1, 2)
) -> bytes:
    """These `axes` of each input may have any length: by default, H and W of (N, H, W, C)."""
    names, file = [f"input{number}" for number in range(len(examples))], io.BytesIO()
    free = {name: {axis: f"{name}_{axis}" for axis in axes} for name in names}
    with warnings.catch_warnings(action="ignore"):
        module = _Function(function, weights).eval()
        torch.onnx.export(
            module, tuple(examples), file, input_names=names, dynamic_axes=free, dynamo=False
        )
    return file.getvalue()


def in_openvino(graph: bytes, reuses_outputs: bool = True) -> Compiled:
    """With `reuses_outputs`, a result is not copied, and lasts only until the next call."""
    # Without this module, OpenVINO reports nothing to its makers.
    sys.modules["openvino_telemetry"] = None
    core = import_module("openvino").Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    settings |= {"PERFORMANCE_HINT": "LATENCY", "ENABLE_HYPER_THREADING": True}
    model = core.compile_model(core.read_model(io.BytesIO(graph)), "CPU", settings)

    def run(*inputs: Tensor) -> list[Tensor]:
        arrays = [one.contiguous().numpy() for one in inputs]
        outputs = model(arrays, share_inputs=True, share_outputs=reuses_outputs)
        return list(map(torch.from_numpy, outputs.to_tuple()))

    return run


def channels_first(level: Tensor) -> Tensor:
    return level.permute(0, 3, 1, 2)


def channels_last(level: Tensor) -> Tensor:
    return level.permute(0, 2, 3, 1)


def _rcnn_head(model: FasterRCNN, features: dict[str, Tensor], shown: Tensor) -> Found:
    """`shown` has the shape of the image before it was padded."""
    height, width = (4 * side for side in features["0"].shape[2:])
    images = ImageList(shown.new_zeros(1, 1, height, width), [shown.shape[1:3]])
    proposals, _ = model.rpn(images, features)
    [found], _ = model.roi_heads(features, proposals, images.image_sizes)
    return found["boxes"], found["scores"], found["labels"]


def whole(model: nn.Module) -> Callable[[np.ndarray], Found]:
    """One graph from an (H, W, 3) `uint8` image to its detections."""

    def detect(image: Tensor) -> Sequence[Tensor]:
        pixels = channels_first((image.float() / 255 - torch.tensor(MEAN)) / torch.tensor(STD))
        if not isinstance(model, FasterRCNN):
            outputs = model(pixels)
            return outputs.logits[0], outputs.pred_boxes[0]
        height, width = pixels.shape[2:]
        margins = 0, (32 - width % 32) % 32, 0, (32 - height % 32) % 32
        return _rcnn_head(model, model.backbone(nn.functional.pad(pixels, margins)), image)

    example = torch.randint(256, (1, 150, 170, 3), dtype=torch.uint8)
    compiled = in_openvino(to_onnx(detect, model, [example]), reuses_outputs=False)

    def run(image: np.ndarray) -> Found:
        pixels = torch.tensor(image)[None]
        outputs = compiled(pixels)
        is_detr = len(outputs) == 2
        return decode_detr(*outputs, channels_first(pixels)) if is_detr else tuple(outputs)

    return run


class _ExportedHead(Head):
    def __init__(self, detector: SplitDetector, examples: Maps) -> None:
        super().__init__()
        head, self.is_detr = detector.head, detector.head.is_transformer

        def detect(shown: Tensor, *maps: Tensor) -> Sequence[Tensor]:
            levels = list(map(channels_first, maps))
            if not self.is_detr:
                return _rcnn_head(head.model, run_pyramid(head.neck, levels), shown)
            head.model.model.backbone.forward = lambda pixels, mask: [(levels[0], mask)]
            outputs = head.model(levels[0], levels[0].new_ones(levels[0][:, 0].shape))
            return outputs.logits[0], outputs.pred_boxes[0]

        shown = [] if self.is_detr else [torch.zeros(1, 150, 170, 1)]
        function = (lambda level: detect(level, level)) if self.is_detr else detect
        self.compiled = in_openvino(to_onnx(function, head, [*shown, *examples]), False)

    def detect(self, maps: Maps, size: Size, limit: int) -> Found:
        shown = torch.empty(1, size[1], size[0], 1)
        if self.is_detr:
            return decode_detr(*self.compiled(channels_last(maps[0])), channels_first(shown))
        boxes, scores, labels = self.compiled(shown, *map(channels_last, maps))
        return boxes, scores, labels - 1

    def loss(self, *arguments: object) -> Tensor:
        raise NotImplementedError("an exported head does not train")


@torch.no_grad()
def split(model: nn.Module) -> SplitDetector:
    """A detector whose backbone and head are each a graph, with channels-last maps between."""
    detector = load_detector(model, device="cpu")
    backbone = detector.backbone

    def maps_of(pixels: Tensor) -> Maps:
        maps = backbone._maps(backbone.network, channels_first(pixels))
        return list(map(channels_last, maps))

    example = torch.randn(1, 160, 192, 3)
    compiled = in_openvino(to_onnx(maps_of, backbone, [example]), reuses_outputs=False)
    detector.fast_head = _ExportedHead(detector, maps_of(example))
    backbone._fused = lambda pixels: list(map(channels_first, compiled(channels_last(pixels))))
    backbone.can_fuse, backbone.stages = False, slice(None)
    detector.head_input = lambda maps: maps
    return detector
