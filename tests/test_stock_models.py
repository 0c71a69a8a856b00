"""One view through rotbench's split and fast path is the stock model's own output."""

import pickle
from argparse import Namespace
from urllib.error import URLError

import pytest
import torch
import transformers
from safetensors.torch import save_file
from torchvision import models
from torchvision.ops import MultiScaleRoIAlign

from rotbench import Detections, RotbenchError, load_detector, robust
from rotbench.detector import TrainingRecord
from rotbench.models.devices import hash_weights
from rotbench.models.fast.bilinear import RoiAlign
from rotbench.models.fast.fusion import FusedConv
from rotbench.models.saved import save_network
from tests.helpers import assert_same_detections, randomise_norms, texture

IMAGE = texture(150, 100)
PIXELS = torch.tensor(IMAGE).permute(2, 0, 1) / 255


def stock_torchvision(name):
    torch.manual_seed(0)
    options = (
        {"box_score_thresh": 0, "rpn_post_nms_top_n_test": 40}
        if "rcnn" in name
        else {"score_thresh": 0}
    )
    model = models.get_model(
        name, weights=None, weights_backbone=None, num_classes=4, min_size=100, **options
    )
    return randomise_norms(model).eval()


@pytest.mark.parametrize(
    "name",
    [
        "fasterrcnn_resnet50_fpn",
        "fasterrcnn_resnet50_fpn_v2",
        "fasterrcnn_mobilenet_v3_large_fpn",
        "retinanet_resnet50_fpn",
        "retinanet_resnet50_fpn_v2",
        "fcos_resnet50_fpn",
    ],
)
def test_torchvision(name):
    model = stock_torchvision(name)
    found = robust(model, "vanilla")(IMAGE)
    with torch.no_grad():
        [expected] = model([PIXELS])
    names = list(map(str, expected["labels"].tolist()))
    assert_same_detections(
        found, Detections(expected["boxes"], expected["scores"], names), score=1e-5
    )


def tiny_backbone(*stages):
    return transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 32, 64], depths=[1] * 4, out_indices=list(stages)
    )


TINY = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "num_labels": 3, "num_queries": 20}
DEFORMABLE = TINY | {"backbone_config": tiny_backbone(2, 3, 4), "two_stage_num_proposals": 20}
CONFIGS = {
    "detr": lambda: transformers.DetrConfig(**TINY, backbone_config=tiny_backbone(4)),
    "deformable": lambda: transformers.DeformableDetrConfig(**DEFORMABLE),
    "two-stage": lambda: transformers.DeformableDetrConfig(
        **DEFORMABLE, two_stage=True, with_box_refine=True
    ),
    "black box": lambda: transformers.ConditionalDetrConfig(
        **TINY, backbone_config=tiny_backbone(4)
    ),
}


def save_transformers_model(kind, folder):
    torch.manual_seed(0)
    config = CONFIGS[kind]()
    model = transformers.AutoModelForObjectDetection.from_config(config)
    processor = getattr(transformers, type(config).__name__.replace("Config", "ImageProcessor"))
    processor = processor(size={"shortest_edge": 100, "longest_edge": 200})
    randomise_norms(model).eval().save_pretrained(folder), processor.save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize("kind", CONFIGS)
def test_transformers(kind, tmp_path):
    model, processor = save_transformers_model(kind, tmp_path / "hub")
    with torch.no_grad():
        outputs = model(**processor(images=IMAGE, return_tensors="pt"))
    [expected] = processor.post_process_object_detection(outputs, 0, [IMAGE.shape[:2]])
    names = [f"LABEL_{label}" for label in expected["labels"].tolist()]
    detector = load_detector(tmp_path / "hub")
    assert_same_detections(
        detector.detect(IMAGE), Detections(expected["boxes"], expected["scores"], names), score=1e-5
    )
    assert bool(detector.backbone) == (kind != "black box") and len(robust(detector, "tta4")(IMAGE))
    if detector.backbone:
        detector.training = TrainingRecord("vanilla", "auto")
        save_network(detector, tmp_path / "kept", {})
        assert_same_detections(load_detector(tmp_path / "kept")(IMAGE), detector(IMAGE), 1e-6, 1e-9)


def test_missing_hub_weights_are_an_error(tmp_path):
    model, _ = save_transformers_model("detr", tmp_path)
    state = {key: value for key, value in model.state_dict().items() if "bbox_predictor" not in key}
    save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(RotbenchError, match="lack the weights bbox_predictor"):
        load_detector(tmp_path)


def assert_same_weights(detector, model):
    """Their fingerprints differ, as those cover the image size too."""
    assert hash_weights(detector.network) == hash_weights(load_detector(model).network)


def test_a_weights_file_is_loaded_and_pickled_code_is_not(tmp_path):
    name = "fasterrcnn_mobilenet_v3_large_320_fpn"
    model = stock_torchvision(name)
    torch.save(model.state_dict(), tmp_path / "good.pth")
    assert_same_weights(load_detector(name, weights=tmp_path / "good.pth"), model)
    with pytest.raises(RotbenchError, match="not the weights of fcos"):
        load_detector("fcos_resnet50_fpn", weights=tmp_path / "good.pth")

    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "code.pth").write_bytes(pickle.dumps(Touches(), 2))
    with pytest.raises(RotbenchError, match="never run"):
        load_detector(name, weights=tmp_path / "code.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["fasterrcnn_mobilenet_v3_large_fpn", "maskrcnn_resnet50_fpn"])
def test_a_checkpoint_of_the_reference_scripts(name, tmp_path):
    model, allowed = stock_torchvision(name), set(torch.serialization.get_safe_globals())
    state = torch.nn.DataParallel(model).state_dict()
    torch.save({"model": state, "args": Namespace(lr=0.02), "epoch": 3}, tmp_path / "last.pth")
    loaded = load_detector(name, weights=tmp_path / "last.pth")
    assert_same_weights(loaded, model)
    assert set(torch.serialization.get_safe_globals()) == allowed


def test_a_failed_download_names_the_way_round(monkeypatch):
    def offline(*arguments, **options):
        raise URLError("no network")

    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", offline)
    with pytest.raises(RotbenchError, match="--weights"):
        load_detector("fasterrcnn_resnet50_fpn")


@pytest.mark.parametrize("size", [(13, 14), (16, 16), (31, 9), (70, 75)])
def test_winograd_equals_convolution(size):
    torch.manual_seed(0)
    conv, x = torch.nn.Conv2d(128, 136, 3, padding=1), torch.randn(1, 128, *size)
    fused = FusedConv(conv)
    with torch.no_grad():
        assert fused.winograd is not None
        torch.testing.assert_close(fused(x), conv(x), atol=2e-4, rtol=0)


@pytest.mark.parametrize("count", [0, 300])
def test_roi_align_equals_torchvisions(count):
    torch.manual_seed(0)
    maps = {str(i): torch.randn(1, 5, 96 >> i, 128 >> i) for i in range(3)}
    # From under a cell to past every edge.
    centres, halves = torch.rand(count, 2) * 500 - 30, torch.rand(count, 2) ** 3 * 400
    arguments = maps, [torch.cat([centres - halves, centres + halves], dim=1)], [(384, 512)]
    pool = MultiScaleRoIAlign(list(maps), (7, 5), 2)
    expected, pool.__class__ = pool(*arguments), RoiAlign
    torch.testing.assert_close(pool(*arguments), expected, atol=1e-4, rtol=0)
