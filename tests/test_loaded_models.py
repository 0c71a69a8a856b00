"""Models that the user loaded, and what a function may return."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from torchvision.models import detection

from rotbench import Detections, RotbenchError, load_detector, robust
from tests import stand_ins
from tests.helpers import assert_same_detections, texture
from tests.stand_ins import tiny_torchvision, tiny_transformers

IMAGE, BOX = texture(96, 64), [[1, 2, 30, 40]]


def test_a_yolo_runs_at_its_own_size_and_is_left_as_it_was():
    model, image = stand_ins.YOLO(), np.zeros((100, 256, 3), np.uint8)
    model.model.half().train()
    image[20:60, 40:120, 0] = 255
    [found] = robust(model, "vanilla")(image)
    assert (found.xyxy.tolist(), found.class_name) == ([40, 20, 120, 60], "red")
    assert model.model.training and next(model.model.parameters()).dtype == torch.float16


def test_py_names_a_model(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(model=stand_ins.YOLO()))
    assert load_detector("py:mine:model").classes == ("red", "green")


def test_a_yolo_that_wraps_an_export_or_finds_no_boxes(tmp_path):
    path = stand_ins.write_yolo(tmp_path / "a.onnx")
    assert load_detector(stand_ins.YOLO(str(path))).fingerprint == load_detector(path).fingerprint
    with pytest.raises(RotbenchError, match="not one for classify"):
        load_detector(stand_ins.YOLO(task="classify"))


def stock_result(model, processor, image):
    with torch.no_grad():
        outputs = model(**processor(images=image, return_tensors="pt"))
    [found] = processor.post_process_object_detection(outputs, 0, [image.shape[:2]])
    names = [model.config.id2label.get(label, str(label)) for label in found["labels"].tolist()]
    size = image.shape[1::-1]
    return Detections(found["boxes"], found["scores"], names).rescaled(size, size)


@pytest.mark.parametrize(
    ("kind", "options", "size"),
    [("yolos", {}, (96, 64)), ("rt_detr", {"anchor_image_size": [96, 96]}, (96, 96))],
)
def test_at_its_processors_size_a_model_gives_its_stock_boxes(kind, options, size):
    model, processor = tiny_transformers(kind, **options)
    image, detector = texture(*size), robust(model, "vanilla", processor=processor)
    assert_same_detections(detector(image), stock_result(model, processor, image), score=1e-5)
    assert len(detector(texture(200, 40)))


@pytest.mark.parametrize(
    "settings",
    [
        {"size": {"height": 64, "width": 96}},
        {"size": {"max_height": 96, "max_width": 96}},
        {"size": {"max_height": 64, "max_width": 96}, "pad_size": {"height": 160, "width": 128}},
        {"do_resize": False},
        {"do_resize": False, "do_normalize": False},
        {"do_resize": False, "do_rescale": False, "image_mean": [99] * 3, "image_std": [50] * 3},
    ],
)
def test_odd_detr_processors(settings):
    model = tiny_transformers("detr", init_std=0.3)[0]
    processor = transformers.DetrImageProcessor(**settings)
    found = load_detector(model, processor=processor)(IMAGE)
    assert_same_detections(found, stock_result(model, processor, IMAGE), score=1e-4)


def test_no_processor_file_gives_the_usual_one(tmp_path):
    model = tiny_transformers("rt_detr")[0]
    model.save_pretrained(tmp_path)
    usual = load_detector(model, processor=transformers.RTDetrImageProcessor())
    assert load_detector(tmp_path).fingerprint == usual.fingerprint
    with pytest.raises(RotbenchError, match="for a transformers model"):
        load_detector(stand_ins.YOLO(), processor={})


@pytest.mark.parametrize("kind", ["detr", "yolos", "rt_detr"])
def test_gaps_in_id2label(kind):
    model, processor = tiny_transformers(kind, num_labels=4)
    model.config.id2label = {0: "red", 3: "blue"}
    assert load_detector(model, processor=processor).classes == ("red", "1", "2", "blue")


@pytest.mark.parametrize("precision", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", ["detr", "yolos", "torchvision"])
def test_half_precision(kind, precision):
    model, processor = (
        (tiny_torchvision(), None) if kind == "torchvision" else tiny_transformers(kind)
    )
    found = load_detector(model.to(precision), processor=processor)(IMAGE)
    assert next(model.parameters()).dtype == precision
    assert_same_detections(found, load_detector(model.float(), processor=processor)(IMAGE))


@pytest.mark.parametrize(
    "wrap", [torch.nn.DataParallel, lambda model: torch.compile(model, backend="eager")]
)
def test_wrapped_models(wrap):
    model = tiny_torchvision()
    assert load_detector(wrap(model)).fingerprint == load_detector(model).fingerprint


@pytest.mark.parametrize(
    ("kind", "names"), [(detection.MaskRCNN, ["", "1"]), (detection.KeypointRCNN, ["", "person"])]
)
def test_mask_and_keypoint_rcnn_give_their_boxes(kind, names):
    model = tiny_torchvision(kind, num_classes=2, box_detections_per_img=2)
    found = load_detector(model).configured(max_detections=2)(IMAGE)
    with torch.no_grad():
        [stock] = model([torch.tensor(IMAGE).permute(2, 0, 1) / 255])
    assert {"masks", "keypoints"} & stock.keys()
    expected = Detections(
        stock["boxes"], stock["scores"], np.array(names)[stock["labels"].tolist()]
    )
    assert_same_detections(expected, found)


@pytest.mark.parametrize(
    "result",
    [
        {"boxes": BOX, "scores": [0.5], "labels": ["green"]},
        [
            {
                "boxes": torch.tensor(BOX),
                "scores": torch.tensor([0.5]).bfloat16(),
                "labels": torch.tensor([1]),
            }
        ],
        SimpleNamespace(xyxy=BOX, confidence=[0.5], class_id=[1], data={}),
        SimpleNamespace(xyxy=BOX, confidence=[0.5], class_id=[7], data={"class_name": ["green"]}),
    ],
)
def test_what_a_function_may_return(result):
    def detect(image):
        return result

    detect.classes = stand_ins.NAMES
    [found] = load_detector(detect)(IMAGE)
    assert ([found.xyxy.tolist()], found.score, found.class_name) == (BOX, 0.5, "green")


def test_a_label_past_the_classes_is_an_error():
    found = SimpleNamespace(xyxy=BOX, confidence=[0.5], class_id=[2], data={})
    with pytest.raises(RotbenchError, match="label 2, but has 2 class names"):
        Detections.from_supervision(found, ["red", "green"])


@pytest.mark.parametrize("is_real", [False, True])
def test_to_supervision_and_back(is_real, monkeypatch):
    pytest.importorskip("supervision") if is_real else stand_ins.use_supervision(monkeypatch)
    found = Detections(BOX, [0.5], ["green"], [30], np.arange(8).reshape(1, 4, 2))
    theirs = found.to_supervision(["red", "green"])
    assert theirs.class_id.tolist() == [1]
    for name, column in vars(Detections.from_supervision(theirs)).items():
        assert np.array_equal(column, getattr(found, name))
    assert not len(Detections.from_supervision(Detections().to_supervision()))
    with pytest.raises(RotbenchError, match="lacks green"):
        found.to_supervision(["red"])
