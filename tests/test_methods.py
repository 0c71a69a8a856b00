"""What every method must do: each line of the table, and one from outside the package."""

import pickle
import re

import numpy as np
import pytest

from rotbench import Detections, Rotation, RotbenchError, evaluate, load_dataset, robust
from rotbench.acf.detector import AcfDetector
from rotbench.acf.training import examples_of, train_acf
from rotbench.datasets.results import read_results
from rotbench.methods import METHODS, make_method
from rotbench.methods.scaled_image import ScaledImage
from rotbench.methods.view_cache import ViewCache
from rotbench.methods.views import Views
from tests import blobs
from tests.helpers import BLOBS, assert_same_detections, read_csv, write_blocks
from tests.networks import random_detector

OUTSIDE = "py:examples.mirror_method:MirrorTta"
# The kind of detector that each runs on, and its least and most passes.
CASES = {
    "vanilla": ("function", 1, 1),
    "tta8": ("function", 8, 8),
    "ours4": ("network", 4, 4),
    "ours3@30-untuned+tta2": ("network", 6, 6),
    "vote8": ("function", 8, 8),
    "radial": ("function", 2, 2.5),
    "steer": ("function", 1, 8),
    "smart4": ("acf", 1, 1),
    OUTSIDE: ("function", 3, 3),
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return load_dataset(write_blocks(tmp_path_factory.mktemp("blocks"), 2))


@pytest.fixture(scope="module")
def detectors(dataset):
    network = random_detector("fcos:resnet18", blends=True)
    network.labels, network.classes = ["red", "green"], ("red", "green")
    acf = AcfDetector(train_acf(examples_of(dataset, "red"), "red"))
    return {"function": blobs.detect, "network": network, "acf": acf}


@pytest.fixture(params=CASES)
def case(request, detectors):
    return detectors[CASES[request.param][0]], request.param


def test_every_line_of_the_table_has_a_case():
    for family in METHODS:
        assert any(re.fullmatch(family.pattern, name) for name in CASES), family.usage


def test_results_lie_in_the_given_image_best_first(case, dataset):
    image = np.repeat(np.repeat(dataset.samples[0].read(), 2, axis=0), 2, axis=1)
    before = image.copy()
    found = robust(*case, size=121, max_detections=2)(image)
    assert 1 <= len(found) <= 2 and (np.diff(found.scores) <= 0).all()
    assert (found.xyxy >= 0).all() and (found.xyxy <= (242, 160) * 2).all()
    assert np.array_equal(image, before)


def test_a_sweep_gives_what_it_gives_alone_under_its_own_name(case, dataset, tmp_path, no_plots):
    model, method = case
    run = evaluate(dataset, model, method, "0,90", boxes="corners", size=121, out=tmp_path / "run")
    [curve], (_, least, most) = run.curves, CASES[method]
    assert curve.method == make_method(method).name and least <= curve.passes <= most
    assert curve.seconds > 0
    [path] = (tmp_path / "run" / "detections").glob("*_90.json")
    alone = robust(model, method, size=121)(np.rot90(dataset.samples[0].read()))
    assert_same_detections(read_results(path, dataset, as_written=True).in_sample(0), alone)


def test_its_plan_holds_only_views_that_it_uses(case, dataset):
    detect = robust(*case)
    planned, used = (ViewCache(ScaledImage(dataset.samples[0].read())) for _ in range(2))
    planned.detect(detect.method.requests(Views(planned, detect.detector)))
    detect.method.result(Views(used, detect.detector))
    assert set(planned.results) <= set(used.results)


@pytest.mark.parametrize("shape", [(1, 1), (40, 3), (50, 70)])
def test_blank_and_tiny_images_are_no_error(case, shape):
    assert isinstance(robust(*case, size=32)(np.zeros((*shape, 3), np.uint8)), Detections)


def test_it_survives_pickling_after_a_run(case, dataset):
    detect, image = robust(*case, size=121), dataset.samples[0].read()
    found = detect(image)
    assert_same_detections(pickle.loads(pickle.dumps(detect))(image), found, 1e-6, 1e-9)


def test_a_known_roll_is_used_or_refused(case, dataset):
    detect, image = robust(*case), dataset.samples[0].read()
    if "angle" in detect.method.uses:
        assert detect.run(image, angle=30).angle == 30
    else:
        with pytest.raises(RotbenchError, match="no use for it"):
            detect(image, angle=30)


def test_an_outside_method_shares_views_and_is_reported(blocks, tmp_path, rotbench, no_plots):
    blobs.calls.clear()
    options = "--method", f"tta2,{OUTSIDE}", "--angles", "0", "--out", tmp_path / "run"
    assert "mirror-tta" in rotbench("eval", blocks, "--model", BLOBS, *options).out
    assert len(blobs.calls) == 4 * 3
    row = read_csv(tmp_path / "run" / "summary.csv")[1]
    assert (row["method"], float(row["mean"]), float(row["passes"])) == ("mirror-tta", 100, 3)
    assert "mirror-tta" in (tmp_path / "run" / "report.html").read_text()


def test_a_function_is_a_method_and_must_return_detections(blocks):
    def upside_down(views):
        return views.detect_at(180)

    [row] = evaluate(blocks, blobs.detect, upside_down, [0], out=False).summary
    assert (row["method"], row["mean"], row["passes"]) == ("upside_down", 100, 1)
    with pytest.raises(RotbenchError, match=r"return rotbench\.Detections"):
        evaluate(blocks, blobs.detect, lambda views: [], [0], out=False)


def test_each_model_takes_the_methods_that_suit_it(dataset, detectors):
    models = [detectors["acf"], blobs.detect]
    run = evaluate(dataset, models, "tta2,smart4", [0], out=False)
    assert [(c.model, c.method) for c in run.curves] == [("acf", "smart4"), ("detect", "tta2")]
    with pytest.raises(RotbenchError, match="cannot be pooled"):
        evaluate(dataset, models, "tta2,smart4,ours4", [0], out=False)


def test_angles_and_corners_come_back_with_their_boxes():
    def detect(image):
        """Says that whatever it finds stands upright."""
        found = blobs.detect(image)
        corners = found.xyxy[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        return found.replaced(angles=np.zeros(len(found)), corners=corners)

    image = np.full((80, 120, 3), 60, np.uint8)
    image[20:50, 30:90, 0] = 255
    rotation = Rotation.of(30, (120, 80))
    [found] = robust(detect, lambda views: views.detect_at(-30))(rotation.image(image))
    assert found.angle == pytest.approx(30)
    expected = rotation.points([[30, 20], [90, 20], [90, 50], [30, 50]])
    np.testing.assert_allclose(found.corners, expected, atol=1)
