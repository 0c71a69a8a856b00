"""ONNX graphs and objects that stand in for exported and loaded models."""

import sys
from types import SimpleNamespace

import numpy as np
import onnx
import torch
import transformers
from onnx import helper, numpy_helper
from torchvision import models

from tests.helpers import randomise_norms

NAMES = {0: "red", 1: "green"}
ANY_SIZE = ("batch", 3, "height", "width")


def write_onnx(path, outputs, shape=(1, 3, 64, 64), kind=np.float32, mask=False, **metadata):
    """A graph that gives these arrays, whatever the image."""
    code = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
    outputs = outputs if isinstance(outputs, dict) else {"output0": outputs}
    arrays = {name: np.asarray(values, kind) for name, values in outputs.items()}
    nodes = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(values))
        for name, values in arrays.items()
    ]
    inputs = [helper.make_tensor_value_info("images", code, shape)]
    if mask:
        inputs.append(
            helper.make_tensor_value_info("pixel_mask", onnx.TensorProto.INT64, [1, 8, 8])
        )
    described = [helper.make_tensor_value_info(n, code, one.shape) for n, one in arrays.items()]
    graph = helper.make_graph(nodes, "stand-in", inputs, described)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def table(count, *rows):
    """(1, count, columns): these rows, and then zeros."""
    return np.pad(np.array(rows, float), [(0, count - len(rows)), (0, 0)])[None]


def cells(*rows):
    """A YOLO's output before NMS, for an input of 64 x 64."""
    return table(84, *rows).transpose(0, 2, 1)


def write_yolo(path, shape=(1, 3, 64, 64)):
    return write_onnx(path, cells([20, 15, 20, 10, 0.9, 0]), shape, names=NAMES, imgsz=[64, 64])


def write_detr(path, shape=(1, 3, 64, 64), **options):
    logits, boxes = [[[4, 0, 0], [0, 0, 9], [0, 0, 9]]], [[[0.25, 0.25, 0.25, 0.125]] * 3]
    return write_onnx(path, {"logits": logits, "pred_boxes": boxes}, shape, **options)


class RedFinder(torch.nn.Module):
    """Shaped like Ultralytics' network. Its first cell holds the box round all that is red."""

    def __init__(self):
        super().__init__()
        self.model = torch.nn.Sequential(torch.nn.BatchNorm2d(3))
        self.names, self.stride, self.args = NAMES, torch.tensor([8, 16, 32]), {"imgsz": 64}

    def forward(self, batch):
        height, width = batch.shape[2:]
        assert height % 32 == width % 32 == 0
        output = torch.zeros(1, 6, 21 * height * width // 1024)
        points = (self.model(batch)[0, 0] > 0.6).nonzero().flip(1)
        if len(points):
            first, last = points.amin(dim=0), points.amax(dim=0) + 1
            output[0, :5, 0] = torch.tensor([*(first + last) / 2, *(last - first), 0.9])
        return output, {}


class _Wrapper:
    def __init__(self, model=None, task="detect"):
        self.model, self.task, self.overrides = model or RedFinder(), task, {}


YOLO = type("YOLO", (_Wrapper,), {"__module__": "ultralytics.models.yolo.model"})


def use_supervision(monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", SimpleNamespace(Detections=SimpleNamespace))


def tiny_torchvision(kind=models.detection.FasterRCNN, **options):
    torch.manual_seed(0)
    network = models.ResNet(models.resnet.BasicBlock, [1] * 4, num_classes=1)
    levels = {f"layer{number + 1}": str(number) for number in range(4)}
    backbone = models.detection.backbone_utils.BackboneWithFPN(
        network, levels, [64, 128, 256, 512], 8
    )
    options = {"num_classes": 3, "rpn_post_nms_top_n_test": 10, "box_score_thresh": 0} | options
    return randomise_norms(kind(backbone, min_size=64, **options)).eval()


def tiny_transformers(kind, **options):
    """A model with random weights, and a processor for it."""
    torch.manual_seed(0)
    size = {"shortest_edge": 64, "longest_edge": 128}
    backbone = {"embedding_size": 8, "hidden_sizes": [8, 16, 32, 64], "depths": [1] * 4}
    layers = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 30}
    layers |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    if kind == "yolos":
        config = transformers.YolosConfig(
            hidden_size=24,
            num_hidden_layers=2,
            intermediate_size=32,
            image_size=[64, 96],
            **options,
        )
        processor = transformers.YolosImageProcessor(size=size)
    elif kind == "rt_detr":
        config = transformers.RTDetrConfig(
            backbone_config=transformers.RTDetrResNetConfig(**backbone, out_indices=[2, 3, 4]),
            encoder_in_channels=[16, 32, 64],
            encoder_hidden_dim=32,
            decoder_in_channels=[32] * 3,
            initializer_range=0.2,
            **layers | options,
        )
        processor = transformers.RTDetrImageProcessor(size={"height": 96, "width": 96})
    else:
        config = transformers.DetrConfig(
            backbone_config=transformers.ResNetConfig(**backbone), **layers | options
        )
        processor = transformers.DetrImageProcessor(size=size)
    model = transformers.AutoModelForObjectDetection.from_config(config)
    return randomise_norms(model).eval(), processor


def save_transformers(kind, folder, **options):
    for part in tiny_transformers(kind, **options):
        part.save_pretrained(folder)
    return folder
