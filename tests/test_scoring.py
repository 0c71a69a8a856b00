"""A sweep's scores, against scoring each of its files by itself."""

import itertools
import logging
from dataclasses import replace

import numpy as np
import pytest

from rotbench import Rotation, evaluate, load_dataset
from rotbench.datasets import Notes, rotated
from rotbench.datasets.oriented import for_iou
from rotbench.datasets.results import read_results
from rotbench.metrics.scorer import Scorer
from tests import blobs
from tests.helpers import write_blocks

pytestmark = pytest.mark.usefixtures("no_plots")


def shaky(image):
    """Whole-pixel errors, so that the files hold the very boxes that were scored."""
    found = blobs.detect(image)
    errors = np.random.default_rng(image.sum()).integers(0, 4, (len(found), 4))
    return found.replaced(xyxy=found.xyxy + errors * (-1, -1, 1, 1))


@pytest.mark.parametrize(
    ("canvas", "iou"), [("expand", "box"), ("disc", "box"), ("crop", "box"), ("expand", "oriented")]
)
def test_each_point_is_its_file_against_labels_turned_afresh(tmp_path, monkeypatch, canvas, iou):
    monkeypatch.setattr("rotbench.evaluation.spool._MOST_BYTES_HELD", 500)
    source, out = write_blocks(tmp_path / "in", count=6), tmp_path / "run"
    run = evaluate(source, shaky, "vanilla,tta2", "100,10,-80,190", canvas=canvas, iou=iou, out=out)
    dataset = for_iou(load_dataset(source), iou)
    for curve in run.curves:
        assert [point.angle for point in curve.points] == [100, 10, -80, 190]
        for point in curve.points:
            samples = [
                rotated.rotate_sample(s, Rotation.of(point.angle, s.size, canvas), "auto", Notes())
                for s in dataset.samples
            ]
            turned = replace(dataset, samples=samples)
            [path] = out.glob(f"detections/*_{curve.method}_{point.angle:g}.json")
            expected = Scorer(dataset).point(0, turned, read_results(path, turned, as_written=True))
            assert 0 < point.scores[0] < 100
            np.testing.assert_allclose(point.scores, expected.scores)
            np.testing.assert_allclose(point.draws, expected.draws, atol=1e-3)


def test_slow_scoring_shows_progress(blocks, monkeypatch):
    messages, minutes = [], itertools.count(0, 60)
    log = logging.getLogger("rotbench.system.processes")
    monkeypatch.setattr(log, "info", lambda text, *values: messages.append(text % values))
    clock = type("Clock", (), {"monotonic": minutes.__next__})
    monkeypatch.setattr("rotbench.system.processes.time", clock)
    evaluate(blocks, blobs.detect, "vanilla,tta2", "0,30", out=False)
    assert "scoring: 3 of 4 points" in messages


@pytest.mark.parametrize("canvas", ["expand", "crop", "disc"])
@pytest.mark.parametrize("rule", ["auto", "ellipse", "corners"])
def test_objects_turn_together_as_they_do_alone(blocks, monkeypatch, canvas, rule):
    sample = load_dataset(blocks).samples[0]
    first, second, third = sample.instances
    sample.instances += [replace(second, mask=None), replace(first, mask=first.mask + third.mask)]

    def turned():
        notes = Notes()
        items = rotated.rotate_sample(sample, Rotation.of(37, sample.size, canvas), rule, notes)
        shapes = [
            np.concatenate([item.box.reshape(2, 2), *(item.mask or [])]) for item in items.instances
        ]
        return np.concatenate(shapes), [item.area for item in items.instances], +notes

    points, *rest = turned()
    monkeypatch.setattr(rotated, "_rotate_plain", lambda items, *_: [None] * len(items))
    expected, *expected_rest = turned()
    np.testing.assert_allclose(points, expected, atol=1e-9)
    assert rest == expected_rest
