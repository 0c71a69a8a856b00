"""Which photos train, validate and are scored, and the heads that `eval` tunes."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

from rotbench import RotbenchError, evaluate, load_dataset, load_detector
from rotbench.detector import TrainingRecord
from rotbench.jobs import tune
from rotbench.jobs.train import Training
from rotbench.models.saved import save_network
from rotbench.training import trainer
from rotbench.training.holdout import divide
from rotbench.training.sizing import size_new_head
from tests.helpers import LIGHT, edit_json, read_csv, read_json, write_blocks, write_coco
from tests.networks import random_detector

pytestmark = pytest.mark.usefixtures("no_plots")
NEW_HEAD = ("--model", "fcos:resnet18", *LIGHT, "--size", 48, "--method", "vanilla", "--epochs", 1)
CLASSES = ("a", "b", "b")


def write_splits(folder, **counts):
    for seed, (split, count) in enumerate(counts.items()):
        write_blocks(folder / split, count, seed=seed, classes=CLASSES)
    return folder


@pytest.fixture
def pretrained(tmp_path):
    detector = random_detector("atss:resnet18")
    detector.training = TrainingRecord("vanilla", "corners")
    save_network(detector, tmp_path / "start", {})
    return tmp_path / "start"


def test_a_photo_and_its_copies_are_never_on_two_sides(tmp_path, rotbench):
    source = write_blocks(tmp_path / "in", 40)
    for number in range(31, 41):
        shutil.copy(source / "images" / f"{number - 30}.png", source / "images" / f"{number}.png")
    rotbench("make-dataset", source, tmp_path / "set", "--angles", "0,90")
    photos = divide(load_dataset(tmp_path / "set"), is_only_split=True)
    training, validation = (
        {(sample.origin - 1) % 30 for sample in part.samples}
        for part in (photos.training, photos.validation)
    )
    assert (len(training), len(validation)) == (24, 3) and not training & validation


def test_with_one_split_eval_scores_only_photos_that_shaped_nothing(tmp_path, rotbench):
    source, model = write_blocks(tmp_path / "in", 30), tmp_path / "model"
    assert (
        "3 other images are left for eval"
        in rotbench("train", source, *NEW_HEAD, "--out", model).err
    )
    run = evaluate(source, model, angles="0", out=False)
    assert run.results[0]["images"] == 3
    assert "the other 27 were trained on" in run.description["warnings"][0]
    assert evaluate(source, model, angles="0", limit=2, out=False).results[0]["images"] == 2
    whole = evaluate(source, model, angles="0", split="all", out=False)
    assert whole.results[0]["images"] == 30 and "27 of these" in whole.description["warnings"][0]


def test_training_photos_never_give_a_validation_figure(blocks, tmp_path, rotbench):
    printed = rotbench("train", blocks, *NEW_HEAD, "--out", tmp_path / "model").err
    assert "no validation" in printed and "validation mAP" not in printed
    assert read_csv(tmp_path / "model" / "log.csv")[0]["val_mAP"] == ""
    assert "trained on all 4" in rotbench.fails("eval", blocks, "--model", tmp_path / "model")


@pytest.mark.parametrize(
    ("count", "options", "kept"), [(20, (), 1), (4, ("--val-split", "val"), 1), (4, (), 3)]
)
def test_the_best_weights_are_kept_unless_eval_will_score_those_photos(
    tmp_path, rotbench, pretrained, monkeypatch, count, options, kept
):
    scores, weights = iter([20.0, 30.0, 10.0, 5.0]), []

    def validate(inputs, dataset, examples):
        weights.append(inputs.detector.head.scales.detach().clone())
        return {"mAP": next(scores)}

    monkeypatch.setattr(trainer, "validate", validate)
    source, out = write_splits(tmp_path / "set", train=count, val=2), tmp_path / "out"
    options += "--model", pretrained, "--method", "vanilla", "--size", 48, "--epochs", 3
    assert f"kept epoch {kept}," in rotbench("train", source, *options, "--out", out).err
    saved = load_file(out / "weights.safetensors")["head.scales"]
    assert [epoch for epoch, own in enumerate(weights) if own.equal(saved)] == [kept]


def test_a_head_that_tuning_only_harms_keeps_its_starting_weights(
    tmp_path, rotbench, pretrained, monkeypatch
):
    scores = iter([20.0, 19.0])
    monkeypatch.setattr(trainer, "validate", lambda *arguments: {"mAP": next(scores)})
    options = "--model", pretrained, "--method", "ours4", "--size", 48, "--epochs", 1
    source = write_splits(tmp_path / "set", train=20, val=1)
    assert (
        "the starting weights" in rotbench("train", source, *options, "--out", tmp_path / "out").err
    )
    start, saved = (
        load_file(path / "weights.safetensors") for path in (pretrained, tmp_path / "out")
    )
    assert all(saved[key].equal(value) for key, value in start.items())


def test_eval_tunes_a_missing_head_once_on_a_bounded_choice_of_photos(
    tmp_path, rotbench, pretrained, monkeypatch
):
    monkeypatch.setitem(tune.MOST_PHOTOS, "cpu", 3)
    source = write_splits(tmp_path / "set", train=6, val=2)
    options = "--model", pretrained, "--method", "vanilla,ours4", "--size", 48, "--epochs", 1
    first = rotbench("eval", source, *options, "--angles", "0", "--out", tmp_path / "a").err
    assert "will take about" in first and "of 3 images" in first
    assert [row["method"] for row in read_csv(tmp_path / "a" / "results.csv")] == [
        "vanilla",
        "ours4",
    ]
    assert read_json(tmp_path / "a" / "run.json")["boxes"] == "corners"
    [head] = (tmp_path / "a" / "heads" / "start").iterdir()
    assert load_detector(head).training.method == "ours4"

    later = rotbench("eval", source, *options, "--angles", "30", "--out", tmp_path / "b").err
    assert "will take about" not in later
    [alone] = evaluate(source, head, angles="30", out=False).results
    assert alone["mAP"] == pytest.approx(
        float(read_csv(tmp_path / "b" / "results.csv")[1]["mAP"]), abs=1e-3
    )


def test_tuning_keeps_the_classifier_of_a_model_that_knows_some_classes(tmp_path, pretrained):
    for seed, split in enumerate(("train", "val")):
        write_blocks(tmp_path / "set" / split, 2, seed=seed, classes=("A", "lime", "navy"))
    options = {"class_map": {"b": "navy"}, "epochs": 1, "size": 48, "out": tmp_path / "run"}
    run = evaluate(tmp_path / "set", pretrained, "ours4", "0", **options)
    assert load_detector(tmp_path / "run" / "heads" / "start" / "ours4").classes == ("a", "b")
    assert "score 0: lime" in run.description["warnings"][0]


def test_a_head_for_the_plain_maximum_goes_on_from_there(tmp_path, rotbench, monkeypatch):
    detector, scores = random_detector("atss:resnet18"), iter([20.0, 19.0])
    save_network(detector, tmp_path / "start", {})
    monkeypatch.setattr(trainer, "validate", lambda *arguments: {"mAP": next(scores)})
    options = "--model", tmp_path / "start", "--method", "ours4", "--size", 48, "--epochs", 1
    source = write_splits(tmp_path / "set", train=2, val=1)
    rotbench("train", source, *options, "--val-split", "val", "--out", tmp_path / "out")
    tuned = load_detector(tmp_path / "out")
    parts = [torch.rand(3, level.channels, 2, 2) for level in tuned.backbone.levels]
    expected = detector.head_input([level[2:] for level in parts])
    assert all(map(torch.equal, tuned.head_input(parts), expected, strict=True))


def test_without_a_training_split_eval_says_what_to_do(tmp_path, pretrained):
    source = write_splits(tmp_path / "set", train=2, val=2)
    with pytest.raises(RotbenchError, match=r"--tune-on SOURCE.*ours4-untuned"):
        evaluate(source / "val", pretrained, "ours4", out=False)
    with pytest.raises(RotbenchError, match="apart from the scored ones"):
        evaluate(source / "val", pretrained, "ours4", tune_on=source / "val", out=False)
    [row] = evaluate(source / "val", pretrained, "ours4-untuned", "0", out=False).results
    assert row["method"] == "ours4-untuned"


def test_tune_fits_a_head_that_has_no_weights_yet(tmp_path):
    source = write_splits(tmp_path / "set", train=2, val=2)
    options = {"tune": True, "epochs": 1, "size": 48, "out": tmp_path / "run"}
    run = evaluate(load_dataset(source), "fcos:resnet18", "tta2,ours4", "0", **options)
    assert [curve.passes for curve in run.curves] == [2, 4]
    heads = sorted(path.name for path in (tmp_path / "run" / "heads" / "fcos-resnet18").iterdir())
    assert heads == ["ours4", "vanilla"]


@pytest.mark.parametrize("side", [8, 16, 40, 200])
@pytest.mark.parametrize("size", [None, 320])
def test_the_smallest_class_gets_cells_to_learn_from(tmp_path, side, size):
    objects = [{"bbox": [0, 0, 300, 300]}] * 5 + [{"bbox": [9, 9, side, side], "category_id": 2}]
    dataset = load_dataset(write_coco(tmp_path, objects, (640, 480), classes="ab"))
    sizing = size_new_head("fcos:resnet18", dataset, Training(size=size), is_cpu=True)
    cells = side * sizing.size / 640 / sizing.shape.strides[0]
    assert cells >= 1 and (cells < 5 or sizing.shape.strides[0] == 16)
    assert sizing.size <= 512 and sizing.shape.width == 64
    assert size_new_head("fcos:resnet18", dataset, Training(), is_cpu=False).shape.width == 256


def test_a_class_too_small_for_the_given_strides_is_named_first(blocks, tmp_path, rotbench):
    def shrink(document):
        for item in document["annotations"]:
            if item["category_id"] == 2:
                item |= {"bbox": [5, 5, 6, 6], "segmentation": []}

    edit_json(blocks / "annotations.json", shrink)
    printed = rotbench("train", blocks, *NEW_HEAD, "--out", tmp_path / "model").err
    assert printed.index("green is about") < printed.index("will take about")
