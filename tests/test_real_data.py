"""Real images and real weights, where `../shared/data` is at hand."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from safetensors.torch import load_file
from torchvision.datasets import VOCDetection

from rotbench import Detections, Rotation, load_dataset, load_detector, measure_occupancy
from rotbench.geometry import box_iou, signed
from rotbench.methods.robust import robust
from rotbench.models.assembled import HEADS
from rotbench.models.backbones import build_backbone
from rotbench.models.split import Preprocessing
from tests.helpers import LIGHT, ROOT, assert_same_detections, read_csv, read_json, write_json

DETR = "facebook/detr-resnet-50"


def test_occupancy_matches_the_reference(shared):
    measured = measure_occupancy(load_dataset(shared / "coco"), "0,45,90")
    np.testing.assert_allclose(
        measured.occupancy, [[0.599] * 4, [0.439, 0.267, 0.495, 0.215], [0.599] * 4], atol=0.002
    )


def test_cocos_published_scores(shared, rotbench):
    files = (
        shared / "coco-results" / f"instances_val2014_{name}.json"
        for name in ("100", "fakebbox100_results")
    )
    printed = json.loads(rotbench("score", *files, "--json").out)
    assert [printed[name] for name in ("mAP", "AP50", "AP75")] == pytest.approx(
        [50.46, 69.70, 57.30], abs=0.005
    )


def test_coco_rot_loads_in_pycocotools(shared, tmp_path, rotbench):
    rotbench("make-dataset", shared / "coco", tmp_path, "--limit", 30)
    coco = COCO(tmp_path / "annotations.json")
    assert len(coco.anns) > 200 and any(item["iscrowd"] for item in coco.anns.values())
    for item in coco.anns.values():
        rows, columns = np.nonzero(coco.annToMask(item))
        x, y, width, height = item["bbox"]
        assert (columns >= x - 1).all() and (columns <= x + width).all()
        assert (rows >= y - 1).all() and (rows <= y + height).all()
        assert len(rows) == pytest.approx(item["area"], rel=0.1, abs=15)


def test_voc_rot_loads_in_torchvision(shared, tmp_path, rotbench):
    rotbench("make-dataset", shared / "VOCdevkit", tmp_path, "--split", "all", "--limit", 10)
    for split in ("trainval", "test"):
        original, turned = (VOCDetection(root, "2007", split) for root in (shared, tmp_path))
        assert len(turned) == 10
        for (_, before), (image, after) in zip(original, turned, strict=False):
            before, after = before["annotation"], after["annotation"]
            assert image.width == int(after["size"]["width"])
            assert [(o["name"], o["difficult"]) for o in before["object"]] == [
                (o["name"], o["difficult"]) for o in after["object"]
            ]


@pytest.mark.parametrize("export", ["roboflow-coco", "roboflow-yolo", "labelimg-voc"])
def test_an_export_goes_through_every_command(shared, tmp_path, rotbench, no_plots, export):
    source = shared / "exports" / export
    rotbench("make-dataset", source, tmp_path / "set", "--split", "all", "--limit", 3)
    rotbench("occupancy", source, "--out", tmp_path / "occupancy")
    options = "--method", "ours4", "--size", 96, "--epochs", 1, "--limit", 4
    rotbench(
        "train", source, "--model", "fcos:resnet18", *LIGHT, *options, "--out", tmp_path / "model"
    )
    rotbench(
        "eval",
        source,
        "--model",
        tmp_path / "model",
        "--angles",
        "0,90",
        "--limit",
        2,
        "--out",
        tmp_path / "run",
    )
    assert [row["images"] for row in read_csv(tmp_path / "run" / "results.csv")] == ["2", "2"]
    if export != "roboflow-yolo":
        assert "no class of" in rotbench.fails("eval", source, "--model", DETR)


def test_detr_equals_transformers_pipeline(shared):
    import transformers

    sample = load_dataset(shared / "coco", limit=1).samples[0]
    pipeline = transformers.pipeline("object-detection", DETR, device="cpu")
    pipeline.image_processor.size = {"shortest_edge": 213, "longest_edge": 320}
    found = pipeline(str(sample.path), threshold=0.9)
    expected = Detections(
        *zip(*((list(d["box"].values()), d["score"], d["label"]) for d in found), strict=True)
    )
    assert_same_detections(
        expected, robust(DETR, "vanilla", size=320)(sample.read()), pixels=2, score=0.02
    )


def test_the_shipped_probe_reads_real_scenes(shared):
    steer = robust(lambda image: Detections())
    samples = load_dataset(shared / "VOCdevkit", limit=12).samples
    errors = [
        abs(
            signed(
                steer.run(Rotation.of(29 * index, sample.size, "disc").image(sample.read())).angle
                - 29 * index
            )
        )
        for index, sample in enumerate(samples)
    ]
    assert np.median(errors) < 8


def test_the_readmes_example(shared, tmp_path, monkeypatch):
    from rotbench.images import write_image

    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    sample = next(s for s in load_dataset(shared / "coco").samples if s.id == 297343)
    rotation = Rotation.of(150, sample.size)
    write_image(tmp_path / "photo.jpg", rotation.image(sample.read()))
    monkeypatch.chdir(tmp_path)
    exec(example, names := {})
    best = names["found"].best(1)
    assert best.class_names.tolist() == ["stop sign"]
    assert box_iou(best.xyxy, rotation.boxes(sample.boxes, "ellipse")).item() > 0.7


@pytest.fixture
def few_people(shared, tmp_path):
    document = read_json(shared / "inria" / "annotations" / "instances_train.json")
    document["images"] = document["images"][8:11]
    ids = {image["id"] for image in document["images"]}
    document["annotations"] = [item for item in document["annotations"] if item["image_id"] in ids]
    return (
        write_json(tmp_path / "few" / "few.json", document),
        "--images",
        shared / "inria" / "train",
    )


# Size, epochs, batch and rate. RetinaNet's and YOLOF's anchors are too coarse for 160 px.
OVERFITTING = {f"{head}:resnet18": (160, 50, 1, 2e-3) for head in HEADS} | {
    "retinanet:resnet18": (224, 100, 1, 1e-3),
    "yolof:resnet18": (224, 150, 4, 5e-4),
    "deformable_detr:resnet18": (160, 150, 1, 2e-3),
    DETR: (160, 200, 4, 1e-4),
}


@pytest.mark.parametrize("model", OVERFITTING)
def test_every_head_overfits_with_its_backbone_untouched(
    model, few_people, tmp_path, rotbench, no_plots
):
    size, epochs, batch, rate = OVERFITTING[model]
    options = "--size", size, "--epochs", epochs, "--batch-size", batch, "--lr", rate, "--no-mirror"
    if model == DETR:
        start = load_detector(DETR).backbone
    else:
        options += (*LIGHT, "--head-depth", 2)
        start = build_backbone("resnet18", 16, Preprocessing(), pretrained=True)
    trained, run = tmp_path / "model", tmp_path / "run"
    rotbench(
        "train", *few_people, "--model", model, "--method", "ours4", *options, "--out", trained
    )
    rotbench("eval", *few_people, "--model", trained, "--angles", "random", "--out", run)
    [row] = read_csv(tmp_path / "run" / "results.csv")
    assert row["method"] == "ours4" and float(row["AP50"]) > 90
    weights = load_file(tmp_path / "model" / "weights.safetensors")
    assert all(
        torch.equal(weights[f"backbone.{key}"], value.cpu())
        for key, value in start.state_dict().items()
    )
    shutil.rmtree(tmp_path / "model")
