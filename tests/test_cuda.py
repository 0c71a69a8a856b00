"""The GPU against the CPU."""

import pytest
import torch

from rotbench import load_detector
from rotbench.methods.robust import robust
from rotbench.models.assembled import HEADS
from tests.helpers import LIGHT, assert_same_detections, read_csv, texture
from tests.networks import random_detector

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("head", HEADS)
def test_detections_agree(head, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    detector, image = random_detector(f"{head}:resnet18"), texture(150, 100)
    on_cpu = robust(detector, "ours8")(image)
    assert_same_detections(
        robust(detector.to("cuda"), "ours8")(image), on_cpu, pixels=0.5, score=1e-2
    )


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@torch.no_grad()
def test_shorter_types_agree(precision):
    detector, image = random_detector("fcos:resnet18"), texture(150, 100)
    exact = detector.backbone([image])[-1]
    rounded = detector.to("cuda").configured(100, precision).backbone([image])[-1].cpu()
    assert (rounded - exact).norm() < 0.05 * exact.norm()


@pytest.mark.parametrize("head", HEADS)
def test_mixed_precision_trains_a_model_that_the_cpu_opens(head, blocks, tmp_path, rotbench):
    options = (
        "--model",
        f"{head}:resnet18",
        *LIGHT,
        "--size",
        96,
        "--method",
        "ours4",
        "--epochs",
        30,
    )
    rotbench("train", blocks, *options, "--device", "cuda", "--out", tmp_path / "out")
    losses = [float(row["loss"]) for row in read_csv(tmp_path / "out" / "log.csv")]
    assert losses[-1] < losses[0]
    assert load_detector(tmp_path / "out", device="cpu").classes == ("red", "green", "blue")
