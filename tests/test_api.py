"""The API does what its page says."""

from pathlib import Path

import numpy as np
import pytest

import rotbench
from rotbench import Detections, Detector, RotbenchError, evaluate, robust
from rotbench.methods import METHODS
from rotbench.models.assembled import HEADS
from rotbench.models.runtimes import RUNTIMES
from tests import blobs
from tests.helpers import ROOT, contents, run_examples, texture, write_blocks

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.mark.parametrize("page", ["api.md", "extending.md"])
def test_the_pages_examples_run(page, tmp_path, monkeypatch):
    for seed, split in enumerate(("train", "val")):
        write_blocks(tmp_path / "my-export" / split, 2, seed=seed)
    monkeypatch.chdir(tmp_path)
    tables = list(METHODS), list(RUNTIMES), dict(HEADS)
    try:
        assert isinstance(run_examples(ROOT / "docs" / page)["run"].summary[0]["mean"], float)
    finally:
        METHODS[:], RUNTIMES[:] = tables[:2]
        HEADS.clear(), HEADS.update(tables[2])


def test_evaluate_takes_plain_values_and_can_leave_no_folder(blocks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = contents(tmp_path)
    run = evaluate(str(blocks), blobs.detect, ["tta2"], [0, 90], limit=np.int64(3), out=False)
    assert [(row["angle"], row["images"]) for row in run.results] == [("0", 3), ("90", 3)]
    assert run.folder is None and contents(tmp_path) == before and not Path("runs").exists()
    settings = [
        evaluate(blocks, blobs.detect, "vanilla", "random", seed=seed, out=False).curves[0].setting
        for seed in (0, 1)
    ]
    assert settings[0] != settings[1]


@pytest.mark.parametrize(
    "options",
    [
        {"canvas": "round"},
        {"boxes": 3},
        {"limit": 0},
        {"limit": 1.5},
        {"size": "large"},
        {"angles": [0, "x"]},
        {"angles": []},
        {"precision": "int8"},
        {"tta_boxes": "mask"},
        {"class_map": ["a"]},
        {"methods": 4},
        {"models": 4},
        {"models": []},
        {"probe": "absent"},
        {"colour": "red"},
        {"dataset": None},
    ],
    ids=str,
)
def test_a_bad_value_is_one_line(blocks, options):
    with pytest.raises(RotbenchError) as error:
        evaluate(**{"dataset": blocks, "models": blobs.detect, "out": False} | options)
    assert "\n" not in str(error.value)


def test_robust_refuses_what_it_would_not_use():
    for options in ({"tta_boxes": "corners"}, {"angles": "0"}, {"precision": "float16"}):
        with pytest.raises(RotbenchError):
            robust(blobs.detect, "vanilla", **options)
    with pytest.raises(RotbenchError, match="degrees"):
        robust(blobs.detect)(texture(20, 20), angle="left")


def test_detections_index_and_iterate():
    found = Detections([[0, 0, 1, 1], [2, 2, 5, 5]], [0.9, 0.4], ["a", "b"], angles=[10, 20])
    assert len(found[0]) == 1 and found[-1].xyxy.tolist() == [[2, 2, 5, 5]]
    assert [(one.class_name, one.score, one.angle) for one in found] == [
        ("a", 0.9, 10),
        ("b", 0.4, 20),
    ]
    assert Detections.join([found, Detections()]).angles.tolist() == [10, 20]
    assert list(Detections()) == []


def test_detectors_with_one_name_and_no_fingerprint_get_their_own_scores(
    blocks, tmp_path, monkeypatch
):
    class Perfect(Detector):
        name = "mine"

        def detect(self, image):
            return blobs.detect(image)

    class Blind(Perfect):
        def detect(self, image):
            return Detections()

    monkeypatch.chdir(tmp_path)
    runs = [evaluate(blocks, kind(), "vanilla", [0]) for kind in (Perfect, Blind)]
    assert [run.summary[0]["mean"] for run in runs] == [100, 0]
    both = evaluate(blocks, [Perfect(), Blind()], "vanilla", [0])
    assert [(row["model"], row["mean"]) for row in both.summary] == [("mine", 100), ("mine-2", 0)]


def test_a_robust_detector_is_reported_under_its_own_method(blocks):
    models = [robust(blobs.detect, "tta2"), robust(blobs.detect, "tta4")]
    run = evaluate(blocks, models, angles=[0], out=False)
    assert [(curve.method, curve.passes) for curve in run.curves] == [("tta2", 2), ("tta4", 4)]
    with pytest.raises(RotbenchError, match="already"):
        evaluate(blocks, models[0], "steer", out=False)


def test_every_public_name_says_what_it_is():
    for name in rotbench.__all__:
        # A dataclass with no docstring is given its signature as one.
        assert not (getattr(rotbench, name).__doc__ or f"{name}(").startswith(f"{name}("), name
