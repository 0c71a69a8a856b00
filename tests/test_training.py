import json
import signal
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy.ndimage import center_of_mass

from rotbench import AngleSet, Rotation, load_dataset, load_detector
from rotbench.evaluation.staging import Staging
from rotbench.jobs.train import Arm, Training
from rotbench.methods.pooled_view import PooledView
from rotbench.methods.scaled_image import ScaledImage
from rotbench.training.angles import AnglePlan, Example, Picture
from rotbench.training.cache import FeatureCache, Features
from rotbench.training.checkpoint import Checkpoint
from rotbench.training.labels import Labeller
from rotbench.training.recipes import Schedule
from rotbench.training.start import Novelty
from rotbench.training.step import Stepper
from tests import blobs
from tests.helpers import LIGHT, contents, read_csv, read_json, run_apart, write_blocks
from tests.networks import random_detector
from tests.test_interruptions import stop_once
from tests.test_stock_models import stock_torchvision

NEW_HEAD = ("--model", "fcos:resnet18", *LIGHT, "--size", 64, "--device", "cpu")


def train_command(source, out, *options, start=NEW_HEAD):
    return "train", source, *start, "--method", "ours4", "--epochs", 2, *options, "--out", out


@pytest.fixture
def train(blocks, tmp_path, rotbench, no_plots):
    """Trains into a folder of this name, and returns the weights."""

    def run(name, *options, start=NEW_HEAD, overwrite=False):
        options += ("--overwrite",) * overwrite
        rotbench(*train_command(blocks, tmp_path / name, *options, start=start))
        path = tmp_path / name / "weights.safetensors"
        return load_file(path) if path.exists() else None

    return run


def differing(first, second, tolerance=0):
    """The parts, backbone or head, in which two sets of weights differ."""
    return {
        key.split(".")[0] for key in first if (first[key] - second[key]).abs().max() > tolerance
    }


def test_the_cache_changes_the_work_and_not_the_result(train, tmp_path, passes):
    cached = train("cached", "--augment", "da4")
    passes.clear()
    assert not differing(cached, train("again", "--augment", "da4")) and not passes
    assert not differing(
        cached, train("uncached", "--augment", "da4", "--cache", tmp_path / "none", "--cache-gb", 0)
    )
    assert passes and not (tmp_path / "none").exists()


def test_the_cache_is_keyed_by_the_pixels(train, blocks, tmp_path):
    train = partial(train, overwrite=True)
    train("first")
    for options in (("--canvas", "disc"), ("--size", 48), ("--seed", 1)):
        fresh = train("fresh", *options, "--cache", tmp_path / "none", "--cache-gb", 0)
        assert not differing(train("changed", *options), fresh)
    write_blocks(blocks, seed=5)
    assert not differing(
        train("changed"), train("fresh", "--cache", tmp_path / "none", "--cache-gb", 0)
    )


def test_one_pass_serves_four_methods(train, tmp_path, passes):
    train("all", "--method", "vanilla,ours4,ours8,ours16", "--limit", 2)
    # For each photo, a picture's 16 views and 8 discs for the uprightness; and 2 that are timed.
    assert len(passes) == 2 * (16 + 8) + 2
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
    assert cache.read("d").rotation == entry.rotation


def test_the_backbone_is_frozen_unless_asked_and_its_statistics_always(train):
    short, long = train("short"), train("long", "--epochs", 3)
    assert differing(short, long) == {"head"}
    whole = train("whole", "--train-backbone", "--method", "ours2@15")
    assert differing(whole, short) == {"head", "backbone"}
    assert all(torch.equal(short[key], whole[key]) for key in short if "running_" in key)


def test_a_new_class_list_gets_a_new_classifier(train, tmp_path):
    name = "fasterrcnn_mobilenet_v3_large_320_fpn"
    torch.save(stock_torchvision(name).state_dict(), tmp_path / "start.pth")
    start = "--model", name, "--weights", tmp_path / "start.pth", "--size", 64, "--limit", 2
    weights = train("tuned", "--epochs", 1, "--seed", 1, start=start)
    original = load_detector(name, weights=tmp_path / "start.pth").network.state_dict()
    assert load_detector(tmp_path / "tuned").classes == ("red", "green", "blue")
    assert differing(original, weights) == {"head"}
    changed = {key for key in original if (weights[key] - original[key]).abs().max() > 2e-3}
    assert changed and all("box_predictor" in key for key in changed)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("angle", [0.0, 90.0, 45.0, 202.5])
def test_targets_lie_on_their_objects_in_every_view(blocks, angle, is_mirrored):
    staging, sample = Staging(AngleSet()), load_dataset(blocks).samples[0]
    pixels = staging.rotation(sample, 20).image(sample.read())
    image = ScaledImage(np.ascontiguousarray(pixels[:, ::-1]) if is_mirrored else pixels, 2)
    picture, labeller = Picture(0, 20, is_mirrored, sample=sample), Labeller(staging, [0, 1, 2])
    tight, loose = (
        labeller.target(Example(picture, PooledView(angle), rule), image.rotation(angle))
        for rule in (None, "corners")
    )
    view = image.pixels_at(angle)
    seen = blobs.detect(view).xyxy[tight["labels"]]
    np.testing.assert_allclose(tight["boxes"], seen, atol=2.5)
    assert (np.abs(loose["boxes"].numpy() - seen).max() > 8) == bool(angle % 90)
    # A block's corners blur away, but its centre of brightness stays that of its box.
    for box, label in zip(tight["boxes"].numpy(), tight["labels"], strict=True):
        weights = view[..., label] - view.min(axis=2)
        centre = np.array(center_of_mass(weights))[::-1] + 0.5
        np.testing.assert_allclose(centre, (box[:2] + box[2:]) / 2, atol=0.2)


@pytest.mark.parametrize("rule", ["corners", "ellipse"])
def test_a_further_angle_is_labelled_as_if_the_photo_had_been_turned_there(blocks, rule):
    staging, sample = Staging(AngleSet(), boxes=rule), load_dataset(blocks).samples[0]
    first = staging.rotation(sample, 20)
    view = Rotation.around(45, first.size, first.points([[0, 0], [121, 0], [121, 80], [0, 80]]))
    example = Example(Picture(0, 20, sample=sample), PooledView(45.0))
    boxes = Labeller(staging, [0, 1, 2]).target(example, view)["boxes"]
    np.testing.assert_allclose(boxes, staging.labelled(sample, 65, Counter()).boxes, atol=0.01)


@pytest.mark.parametrize(("affordable", "distinct"), [(1000, 20), (5, 5), (0, 20)])
def test_each_epoch_has_new_angles_within_the_budget(tmp_path, affordable, distinct):
    samples = load_dataset(write_blocks(tmp_path, 9)).samples
    plan = AnglePlan(Staging(AngleSet()), mirror=True).with_new_angles(9, 24, affordable)
    shown = [e for number in range(24) for e in plan.epoch(samples, Arm(), PooledView(0), number)]
    angles = [
        {e.picture.angle + e.view.angle for e in shown if e.picture.photo == n} for n in (0, 8)
    ]
    # Level views repeat after four.
    assert all(distinct - 1 <= len(own) <= distinct for own in angles)
    level = np.mean([(e.picture.angle + e.view.angle) % 90 == 0 for e in shown])
    assert level == pytest.approx(1 / 3, abs=0.02)
    assert 0.3 < np.mean([e.picture.is_mirrored for e in shown]) < 0.7


@pytest.mark.parametrize(
    ("options", "pooling", "angles"),
    [((), "blend", 2), (("--recipe", "1x"), "max", None), (("--fixed-angles",), "blend", None)],
)
def test_the_papers_recipe_keeps_its_maximum_and_its_angles(
    train, tmp_path, options, pooling, angles
):
    weights = train("out", *options)
    described = read_json(tmp_path / "out" / "model.json")
    assert (described["pooling"], described["training"]["angles_a_photo"]) == (pooling, angles)
    assert any("blend" in key for key in weights) == (pooling == "blend")


def test_the_1x_schedule_scales_with_the_batch():
    training, detector = Training(recipe="1x", batch_size=8), random_detector("fasterrcnn:resnet18")
    schedule = Schedule.of(training, detector, Novelty.NONE, 80_000, (64, 64))
    assert (schedule.learning_rate, schedule.epochs, schedule.uses_adam) == (0.01, 12, False)
    factors = [schedule.rate_factor(step) for step in (499, 999, 79_999, 80_000, 110_000)]
    assert factors == pytest.approx([0.5, 1, 1, 0.1, 0.01])


def test_a_heavier_head_gets_fewer_epochs_on_a_cpu():
    detector = random_detector("fcos:resnet18")
    epochs = [
        Schedule.of(Training(), detector, Novelty.HEAD, 100, (side, side)).epochs
        for side in (64, 800)
    ]
    assert epochs[0] == 400 and 1 <= epochs[1] < 20


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--model", "acf", "--size", 64), "--size"),
        (("--model", "acf", "--epochs", 2), "--epochs"),
        (("--model", "acf", "--method", "ours16"), "--method"),
        (("--class", "red"), "class_name"),
        (("--method", "steer"), "needs no training"),
        (("--method", "vanilla", "--pooling", "max"), "--pooling does not apply"),
        (("--augment-boxes", "corners"), "without --augment"),
        (("--train-backbone", "--cache-gb", 1), "--cache-gb does not apply"),
    ],
)
def test_options_that_do_not_apply_are_refused(blocks, tmp_path, rotbench, options, cause):
    assert cause in rotbench.fails("train", blocks, *options, "--out", tmp_path / "out")


def test_another_training_replaces_a_model_only_when_asked(train, blocks, tmp_path, rotbench):
    first = train("out")
    again = train_command(blocks, tmp_path / "out", "--epochs", 1)
    assert "epochs (2 there, 1 now)" in rotbench.fails(*again)
    assert not differing(first, train("out"))
    assert differing(first, train("out", "--epochs", 1, "--overwrite"))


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
    options, loss = ("--batch-size", 4, "--angles", "30"), Stepper.loss
    expected = train("accumulated", *options, "--accumulate", 2)

    def fits_two(self, part):
        if len(part) > 2:
            raise torch.OutOfMemoryError
        return loss(self, part)

    monkeypatch.setattr(Stepper, "loss", fits_two)
    assert not differing(train("shrunk", *options), expected)


def test_a_nan_loss_stops_and_keeps_the_last_good_weights(blocks, tmp_path, rotbench, monkeypatch):
    monkeypatch.setattr("rotbench.training.loop._CHECKPOINT_SHARE", np.inf)
    loss, steps = Stepper.loss, iter(range(5))
    monkeypatch.setattr(
        Stepper, "loss", lambda *a: loss(*a) * (np.nan if next(steps, None) is None else 1)
    )
    line = rotbench.fails(
        "train", blocks, *NEW_HEAD, "--method", "vanilla", "--epochs", 9, "--out", tmp_path / "out"
    )
    assert "NaN after step 3, and went back to step 2" in line
    kept = load_detector(tmp_path / "out" / "last-good")
    assert all(weight.isfinite().all() for weight in kept.network.parameters())
