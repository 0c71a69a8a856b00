"""Against Ultralytics itself, where it is installed. Its networks have random weights."""

import os

import numpy as np
import pytest
import torch

from rotbench import Detections, load_detector
from rotbench.geometry import box_areas
from tests.helpers import assert_same_detections, texture

IMAGE = texture(160, 160)


@pytest.fixture
def ultralytics(monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_AUTOINSTALL", "false")
    monkeypatch.setenv("YOLO_CONFIG_DIR", os.fspath(tmp_path))
    monkeypatch.chdir(tmp_path)
    return pytest.importorskip("ultralytics")


def framed(image, width):
    return np.pad(image, [(width, width), (width, width), (0, 0)], constant_values=114)


def lively(model):
    """Statistics from real pixels, without which every cell would give the same output."""
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            # Damped, or a deep random network's scores all reach 1.
            layer.weight.data.fill_(0.3)
        elif isinstance(layer, torch.nn.Conv2d) and layer.bias is not None:
            # A new head's bias puts every score under the floor.
            layer.bias.data.clamp_(min=-3)
    # With and without the frame, or scores reach 1 on the other and tie.
    images = np.stack([framed(IMAGE, 16), np.pad(IMAGE, ((16, 16), (16, 16), (0, 0)), "wrap")])
    with torch.no_grad():
        model.model.train()(torch.tensor(images).permute(0, 3, 1, 2) / 255)
    model.model.eval()
    model.overrides["imgsz"] = 160
    return model


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("yolo11n", {"dynamic": True}),
        ("yolo11n", {"nms": True, "conf": 0.001}),
        ("yolo26n", {"nms": False}),
        ("yolo11n-obb", {}),
        ("yolo11n-seg", {}),
        ("yolo11n-pose", {}),
        ("rtdetr-l", {}),
    ],
)
def test_the_object_and_its_export_agree_with_predict(ultralytics, name, options):
    torch.manual_seed(0)
    kind = ultralytics.RTDETR if "rtdetr" in name else ultralytics.YOLO
    model = lively(kind(f"{name}.yaml"))
    if options.get("nms") is False:
        model.model.end2end = True
    loaded = load_detector(model)
    exported = load_detector(model.export(format="onnx", imgsz=160, simplify=False, **options))
    head = {"nms": False} if options.get("nms") is False else {}
    for detector in (loaded, exported):
        # Validation frames a YOLO's image in grey, where its input has the room.
        frame = 0 if detector.input_size or "rtdetr" in name else 16
        shown = framed(IMAGE[..., ::-1], frame)
        [result] = model.predict(shown, imgsz=len(shown), conf=0.001, verbose=False, **head)
        boxes = result.boxes if result.obb is None else result.obb
        names = [model.names[label] for label in boxes.cls.int().tolist()]
        xyxy = boxes.xyxy.numpy() - frame
        # Random weights can turn a box inside out.
        xyxy[:, 2:] = np.maximum(xyxy[:, 2:], xyxy[:, :2])
        expected = Detections(xyxy, boxes.conf, names).rescaled(*[(160, 160)] * 2)
        expected = expected[box_areas(expected.xyxy) > 0]
        # `predict` keeps one class a box, and validation all of them, so only the best must agree.
        assert_same_detections(expected.best(1), detector(IMAGE).best(1), pixels=0.5)
    assert (loaded.detect(texture(40, 30)).xyxy <= [40, 30, 40, 30]).all()
