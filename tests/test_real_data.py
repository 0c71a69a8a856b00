"""Real images and real weights, where `../shared/data` is at hand."""

import json
import statistics

import numpy as np
import pytest
from pycocotools.coco import COCO
from torchvision.datasets import VOCDetection

from rotbench import Detections, Rotation, load_dataset, measure_occupancy
from rotbench.geometry import box_iou, signed
from rotbench.images import write_image
from rotbench.methods.robust import robust
from tests.helpers import (
    LIGHT,
    ROOT,
    assert_same_detections,
    read_csv,
    run_examples,
)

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
    found = robust(DETR, "vanilla", size=320)(sample.read())
    # The pipeline cuts its coordinates to whole pixels, and resizes in its own way.
    assert_same_detections(expected, found.best(len(expected)), pixels=2, score=0.02)


def test_the_shipped_probe_reads_real_scenes(shared):
    steer = robust(lambda image: Detections())
    samples = load_dataset(shared / "VOCdevkit", limit=12).samples
    errors = []
    for index, sample in enumerate(samples):
        angle = steer.run(Rotation.of(29 * index, sample.size, "disc").image(sample.read())).angle
        errors.append(180 if angle is None else abs(signed(angle - 29 * index)))
    assert np.median(errors) < 8


def test_the_readmes_example(shared, tmp_path, monkeypatch):
    sample = next(s for s in load_dataset(shared / "coco").samples if s.id == 297343)
    rotation = Rotation.of(150, sample.size)
    write_image(tmp_path / "photo.jpg", rotation.image(sample.read()))
    monkeypatch.chdir(tmp_path)
    best = run_examples(ROOT / "README.md")["found"].best(1)
    assert best.class_names.tolist() == ["stop sign"]
    assert box_iou(best.xyxy, rotation.boxes(sample.boxes, "ellipse")).item() > 0.7


def test_steer_tells_real_scenes_apart(shared):
    steer = robust(lambda image: Detections())

    def kinds(source, split=None, angle=0):
        samples = load_dataset(shared / source, split).samples
        images = [sample.read() for sample in samples[:: len(samples) // 6]]
        turned = [Rotation.of(angle, image.shape[1::-1]).image(image) for image in images]
        return statistics.mode(steer.run(image).scene for image in turned)

    assert kinds("VOCdevkit") == "level" and kinds("VOCdevkit", angle=130) == "rolled"
    assert kinds("fisheye") == "overhead" and kinds("ceiling", "test") == "directionless"
