"""Heads learn, and the methods help, on scenes that the tests draw."""

import cv2
import numpy as np
import pytest
from safetensors.torch import load_file

from rotbench import evaluate, load_detector
from rotbench.datasets.scenes import write_scenes
from rotbench.jobs.calibrate import calibrate
from rotbench.jobs.train import Arm, Training, train
from rotbench.models.assembled import HEADS
from rotbench.models.backbones import build_backbone
from rotbench.models.split import Preprocessing
from tests.helpers import texture, write_coco

pytestmark = pytest.mark.usefixtures("no_plots")
DETR = "facebook/detr-resnet-50"
LIGHT = {"head_width": 64, "head_depth": 2, "head_strides": (16, 32)}


@pytest.mark.parametrize("model", [*(f"{head}:resnet18" for head in HEADS), DETR])
def test_every_head_overfits_with_its_backbone_untouched(model, tmp_path):
    """One picture of two large objects that differ in class, so that the margin is wide.

    No batch, order or near miss can then decide the score, as they do among small objects.
    """
    pixels = texture(192, 128) // 3
    cv2.circle(pixels, (48, 56), 36, (255, 60, 60), -1)
    cv2.rectangle(pixels, (112, 32), (176, 112), (60, 60, 255), -1)
    objects = [{"bbox": [12, 20, 72, 72]}, {"bbox": [112, 32, 64, 80], "category_id": 2}]
    source = write_coco(tmp_path / "in", objects, (192, 128), pixels, classes=("orange", "book"))
    options = {"learning_rate": 5e-5} if model == DETR else LIGHT | {"learning_rate": 1e-3}
    # A transformer that starts from nothing needs longer to tell its queries apart.
    epochs = 300 if model.startswith("deformable") else 100
    training = Training(
        model, angles="0", split="all", size=192, epochs=epochs, mirror=False, **options
    )
    train(source, training, [Arm(tmp_path / "model", "ours4")])
    [row] = evaluate(source, tmp_path / "model", angles="0", split="all", out=False).results
    assert row["method"] == "ours4" and row["AP50"] > 90
    if model == DETR:
        start = load_detector(DETR).backbone
    else:
        start = build_backbone("resnet18", 16, Preprocessing(), pretrained=True)
    weights = load_file(tmp_path / "model" / "weights.safetensors")
    assert all(weights[f"backbone.{k}"].equal(v.cpu()) for k, v in start.state_dict().items())


@pytest.fixture(scope="module")
def upright_model(tmp_path_factory):
    """Scenes, and a head that has seen them upright only."""
    folder = tmp_path_factory.mktemp("upright")
    write_scenes(folder / "scenes", {"train": 100, "val": 40})
    options = {"angles": "0", "epochs": 16, "mirror": False, "cache": folder / "cache"}
    training = Training("fcos:resnet18", size=160, learning_rate=3e-3, **LIGHT, **options)
    train(folder / "scenes", training, [Arm(folder / "model", "vanilla")])
    return folder / "scenes", folder / "model"


def test_pooling_beats_vanilla(upright_model):
    _, pooled = evaluate(*upright_model, "vanilla,ours4", "random", epochs=2, out=False).summary
    assert pooled["gain_low"] > 3


def test_steer_beats_vanilla(upright_model, tmp_path, monkeypatch):
    monkeypatch.setattr("rotbench.jobs.calibrate._EXAMPLES", 96)
    calibrate(upright_model[0] / "train", tmp_path / "probe", limit=24)
    options = {"probe": tmp_path / "probe", "limit": 24, "out": False}
    run = evaluate(*upright_model, "vanilla,steer", "random", **options)
    assert run.summary[1]["gain_low"] > 3 and np.median(run.curves[1].angle_errors) < 20
