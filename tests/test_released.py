"""What the first release wrote opens today, and gives the same scores."""

import io
import os
import subprocess
import sys
import tarfile
from dataclasses import replace

import pytest

from rotbench import Detections, evaluate, robust
from rotbench.images import read_image
from rotbench.report.run import Run
from tests import blobs
from tests.helpers import ROOT, assert_same_detections, read_csv, read_json, write_blocks

pytestmark = pytest.mark.usefixtures("no_plots")
RELEASE = "aaddb77"
HEAD = "--model fcos:resnet18 --head-width 64 --head-depth 1 --head-strides 16:32 --size 96"
COMMANDS = f"""
make-dataset in coco --angles 0,40 --format coco
make-dataset in voc --angles 0,40 --format voc
make-dataset in yolo --angles 0,40 --format yolo
train in {HEAD} --method ours4 --epochs 20 --lr 0.003 --out network
train in --model acf --class red --out forest
calibrate in/images --out probe
eval coco --model py:blobs:detect --method vanilla,tta8 --out coco-run
eval voc --model py:blobs:detect --method vanilla,tta8 --out voc-run
eval yolo --model py:blobs:detect --method vanilla,tta8 --out yolo-run
eval in --model network --method ours4,tta4,ours8 --angles 0,130 --limit 4 --out network-run
eval in --model forest --angles 0,130 --limit 4 --out forest-run
predict in/images/1.png --model network --method steer --probe probe --out seen
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A folder of what that release's own code writes."""
    archive = subprocess.run(["git", "archive", RELEASE, "rotbench"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tree:
        tree.extractall(folder, filter="data")
    write_blocks(folder / "in", 10)
    script = f"""
import rotbench.jobs.calibrate, rotbench.report.plots
from rotbench.cli import main
assert rotbench.__version__ == "0.1.0"
rotbench.jobs.calibrate._EXAMPLES, rotbench.report.plots.draw_all = 10, lambda *_: []
for line in {COMMANDS.strip().splitlines()}:
    assert main(line.split()) == 0, line
"""
    settings = {"PYTHONPATH": str(ROOT / "tests"), "ROTBENCH_CACHE": str(folder / "cache")}
    subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env=os.environ | settings, check=True
    )
    return folder


def assert_same_scores(run, folder):
    stored = read_csv(folder / "results.csv")
    assert max(float(row["mAP"]) for row in stored) > 5
    for metric in ("mAP", "AP50", "AP75"):
        expected = [float(row[metric]) for row in stored]
        assert [row[metric] for row in run.results] == pytest.approx(expected, abs=1e-3)
    summary = read_csv(folder / "summary.csv")
    for column in ("mean_low", "mean_high", "passes"):
        expected = [float(row[column]) for row in summary]
        assert [row[column] for row in run.summary] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("format", ["coco", "voc", "yolo"])
def test_sets(released, format):
    run = evaluate(released / format, blobs.detect, "vanilla,tta8", out=False)
    assert_same_scores(run, released / f"{format}-run")


@pytest.mark.parametrize(
    ("kind", "methods"), [("network", "ours4,tta4,ours8-untuned"), ("forest", None)]
)
def test_trained_folders(released, kind, methods):
    run = evaluate(released / "in", released / kind, methods, "0,130", limit=4, out=False)
    assert_same_scores(run, released / f"{kind}-run")


def test_runs(released, tmp_path, rotbench):
    rotbench("report", released / "network-run", "--out", tmp_path / "again")
    assert_same_scores(Run.read(tmp_path / "again"), released / "network-run")


def test_probes_and_predictions(released):
    [entry] = read_json(released / "seen" / "detections.json")
    detect = robust(released / "network", "steer", probe=released / "probe")
    # The release's own prior, so that only the probe's reading is compared.
    detect.method.constants = replace(detect.method.constants, upright_prior=8.0)
    result = detect.run(read_image(released / "in" / "images" / "1.png"))
    rows = [(one["xyxy"], one["score"], one["class"]) for one in entry["detections"]]
    assert_same_detections(result.detections, Detections(*zip(*rows, strict=True)))
    assert round(result.angle, 1) % 360 == entry["angle"]
