import json
import signal

import numpy as np
import pytest
import torch
from rotbench.training.plan import hold_out, items_of, level_copies
from safetensors.torch import load_file

from rotbench import AngleSet, load_dataset, load_detector
from rotbench.datasets.records import Notes
from rotbench.evaluation.staging import Staging
from rotbench.methods.scaled_image import ScaledImage
from rotbench.training.cache import FeatureCache, Features
from rotbench.training.checkpoint import Checkpoint
from rotbench.training.inputs import Picture, target
from rotbench.training.loop import Trainer
from rotbench.training.recipes import Recipe, Schedule
from tests import blobs
from tests.helpers import LIGHT, contents, read_csv, read_json, run_apart, write_blocks
from tests.test_interruptions import stop_once
from tests.test_shared_work import passes  # noqa: F401
from tests.test_stock_models import stock_torchvision

NEW_HEAD = ("--model", "fcos:resnet18", *LIGHT, "--size", 64, "--device", "cpu")


@pytest.fixture
def train(blocks, tmp_path, rotbench, monkeypatch):
    """Trains into a folder of this name, and returns the weights."""
    monkeypatch.setattr("rotbench.jobs.train.draw_training", lambda log, path: None)

    def run(name, *options, start=NEW_HEAD):
        rotbench(
            "train",
            blocks,
            *start,
            "--method",
            "ours4",
            "--epochs",
            2,
            *options,
            "--out",
            tmp_path / name,
        )
        path = tmp_path / name / "weights.safetensors"
        return load_file(path) if path.exists() else None

    return run


def differing(first, second, tolerance=0):
    """The parts, backbone or head, in which two sets of weights differ."""
    return {
        key.split(".")[0] for key in first if (first[key] - second[key]).abs().max() > tolerance
    }


def test_the_cache_changes_the_work_and_not_the_result(train, tmp_path, passes):  # noqa: F811
    cached = train("cached", "--augment", "da4")
    passes.clear()
    assert not differing(cached, train("again", "--augment", "da4")) and not passes
    assert not differing(
        cached, train("uncached", "--augment", "da4", "--cache", tmp_path / "none", "--cache-gb", 0)
    )
    assert passes and not (tmp_path / "none").exists()


def test_the_cache_is_keyed_by_the_pixels(train, blocks, tmp_path):
    train("first")
    for options in (("--canvas", "disc"), ("--size", 48), ("--seed", 1)):
        fresh = train("fresh", *options, "--cache", tmp_path / "none", "--cache-gb", 0)
        assert not differing(train("changed", *options), fresh)
    write_blocks(blocks, seed=5)
    assert not differing(
        train("changed"), train("fresh", "--cache", tmp_path / "none", "--cache-gb", 0)
    )


def test_one_pass_serves_four_methods(train, tmp_path, passes):  # noqa: F811
    train("all", "--method", "vanilla,ours4,ours8,ours16", "--no-mirror", "--limit", 2)
    # One image is also timed for the estimate, after a pass to warm up.
    assert len(passes) <= 2 * 16 + 17
    assert load_detector(tmp_path / "all" / "ours8").training.method == "ours8"


def test_the_cache_keeps_to_its_budget_by_dropping_older_runs(tmp_path):
    entry = Features(
        [torch.zeros(1, 50, 10, 10).half()], ScaledImage(np.zeros((9, 9, 3), np.uint8)).rotation(0)
    )
    for keys in ("abc", "def"):
        cache = FeatureCache(tmp_path, budget_gb=25e3 / 1e9)
        for key in keys:
            cache.write(key, entry)
        assert sorted(path.stem for path in tmp_path.iterdir()) == list(keys[:2])
    assert cache.read("d").frame == entry.frame


def test_the_backbone_is_frozen_unless_asked_and_its_statistics_always(train):
    short, long = train("short"), train("long", "--epochs", 3)
    assert differing(short, long) == {"head"}
    whole = train("whole", "--train-backbone", "--method", "ours2@15")
    assert differing(short, whole) == {"head", "backbone"}
    assert all(torch.equal(short[key], whole[key]) for key in short if "running_" in key)


def test_a_new_class_list_gets_a_new_classifier(train, tmp_path):
    name = "fasterrcnn_mobilenet_v3_large_320_fpn"
    torch.save(stock_torchvision(name).state_dict(), tmp_path / "start.pth")
    start = "--model", name, "--weights", tmp_path / "start.pth", "--size", 64, "--limit", 2
    weights = train("tuned", "--epochs", 1, start=start)
    original = load_detector(name, weights=tmp_path / "start.pth").network.state_dict()
    assert load_detector(tmp_path / "tuned").classes == ("red", "green", "blue")
    assert differing(weights, original) == {"head"}
    changed = {key for key in weights if (weights[key] - original[key]).abs().max() > 2e-3}
    assert changed and all("box_predictor" in key or "scalings" in key for key in changed)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("frame", [0.0, 90.0, 45.0, 202.5])
def test_targets_lie_on_their_objects_in_every_view(blocks, frame, is_mirrored):
    staging = Staging(AngleSet.parse("20"))
    item = items_of(load_dataset(blocks), staging, Notes())[0]
    pixels = staging.rotation(item.source, 20).image(item.source.read())
    views = ScaledImage(np.ascontiguousarray(pixels[:, ::-1]) if is_mirrored else pixels, 2)
    boxes = {
        rule: target(Picture(item, is_mirrored), views.rotation(frame), rule, [0, 1, 2])
        for rule in ("mask", "corners")
    }
    seen = blobs.detect(views.pixels_at(frame)).xyxy[boxes["mask"]["labels"]]
    np.testing.assert_allclose(boxes["mask"]["boxes"], seen, atol=2.5)
    assert (np.abs(boxes["corners"]["boxes"].numpy() - seen).max() > 8) == bool(frame % 90)


def test_a_photo_is_never_on_both_sides(tmp_path, rotbench):
    rotbench(
        "make-dataset", write_blocks(tmp_path / "in", 30), tmp_path / "set", "--angles", "0,90"
    )
    training, validation = (
        {s.origin for s in part.samples} for part in hold_out(load_dataset(tmp_path / "set"))
    )
    assert (len(training), len(validation)) == (27, 3) and not training & validation


def test_random_angles_get_level_copies_and_fixed_ones_do_not(tmp_path):
    dataset = load_dataset(write_blocks(tmp_path, 13))
    for angles, expected in (("random", 4), ("0,30", 0)):
        staging = Staging(AngleSet.parse(angles))
        copies = level_copies(items_of(dataset, staging, Notes()), staging)
        assert [sorted(copy.labelled.size) for copy in copies] == [[80, 121]] * expected


def test_the_1x_schedule_scales_with_the_batch():
    kinds = {"is_new": False, "is_dense": False, "is_transformer": False, "is_swin": False}
    schedule = Schedule.of(Recipe("1x", batch_size=8), 80_000, **kinds)
    assert (schedule.learning_rate, schedule.epochs, schedule.uses_adam) == (0.01, 12, False)
    factors = [schedule.rate_factor(step) for step in (499, 999, 79_999, 80_000, 110_000)]
    assert factors == pytest.approx([0.5, 1, 1, 0.1, 0.01])


def test_a_killed_training_ends_as_an_unbroken_one(blocks, tmp_path, rotbench):
    def has_progressed(path):
        return json.loads(Checkpoint.read(path).progress)["step"] > 0

    options = (
        "--model",
        "fasterrcnn:resnet18",
        "--method",
        "ours4",
        "--epochs",
        8,
        "--batch-size",
        2,
    )
    arguments, out = ("train", blocks, *NEW_HEAD, *options, "--out"), tmp_path / "out"
    stop_once((*arguments, out), out, "checkpoint.safetensors", signal.SIGKILL, has_progressed)
    assert contents(out) == {}
    assert "unfinished" in rotbench.fails("eval", blocks, "--model", out)
    for name in ("out", "unbroken"):
        rotbench(*arguments, tmp_path / name)
    assert contents(out, ["log.csv"]) == contents(tmp_path / "unbroken", ["log.csv"])
    assert [row["epoch"] for row in read_csv(out / "log.csv")] == list("12345678")


def test_two_processes_equal_one_that_accumulates(train, blocks, tmp_path):
    options = "--method", "ours4", "--recipe", "1x", "--lr", 0.01, "--epochs", 2, "--batch-size", 3
    run_apart("train", blocks, *NEW_HEAD, *options, "--out", tmp_path / "two", processes=2)
    two = load_file(tmp_path / "two" / "weights.safetensors")
    assert not differing(two, train("one", *options, "--accumulate", 2), tolerance=2e-5)
    assert differing(two, train("other", *options, "--lr", 0.005), tolerance=2e-5)


def test_running_out_of_memory_cuts_the_batch_into_parts(train, monkeypatch):
    options, loss = ("--batch-size", 4, "--angles", "30"), Trainer.loss
    expected = train("accumulated", *options, "--accumulate", 2)

    def fits_two(self, part):
        if len(part) > 2:
            raise torch.OutOfMemoryError
        return loss(self, part)

    monkeypatch.setattr(Trainer, "loss", fits_two)
    assert not differing(train("shrunk", *options), expected)


def test_a_nan_loss_stops_and_keeps_the_last_good_weights(blocks, tmp_path, rotbench, monkeypatch):
    monkeypatch.setattr("rotbench.training.loop._CHECKPOINT_SHARE", np.inf)
    loss, steps = Trainer.loss, iter(range(5))
    monkeypatch.setattr(
        Trainer, "loss", lambda *a: loss(*a) * (np.nan if next(steps, None) is None else 1)
    )
    line = rotbench.fails(
        "train", blocks, *NEW_HEAD, "--method", "vanilla", "--epochs", 9, "--out", tmp_path / "out"
    )
    assert "NaN after step 3, and went back to step 2" in line
    kept = load_detector(tmp_path / "out" / "last-good")
    assert all(weight.isfinite().all() for weight in kept.network.parameters())


def test_tune_trains_only_the_missing_heads(train, tmp_path, rotbench, no_plots):
    train("start", "--method", "vanilla", "--boxes", "corners")
    for split in ("train", "val"):
        write_blocks(tmp_path / "set" / split, 2)
    options = (
        "--method",
        "vanilla,ours4",
        "--angles",
        "0",
        "--tune",
        "--epochs",
        1,
        "--out",
        tmp_path / "run",
    )
    assert (
        "will take about"
        in rotbench("eval", tmp_path / "set", "--model", tmp_path / "start", *options).err
    )
    assert [row["method"] for row in read_csv(tmp_path / "run" / "results.csv")] == [
        "vanilla",
        "ours4",
    ]
    assert [path.name for path in (tmp_path / "run" / "heads" / "start").iterdir()] == ["ours4"]
    assert read_json(tmp_path / "run" / "run.json")["boxes"] == "corners"
    assert "apart from" in rotbench.fails(
        "eval", tmp_path / "set" / "val", "--model", tmp_path / "start", *options
    )
