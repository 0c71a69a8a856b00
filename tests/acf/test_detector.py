"""Detection from end to end, and the trained folder."""

import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from rotbench.acf import ANGLES, METHODS
from rotbench.acf.detector import AcfDetector, draw_rotation_map
from rotbench.acf.model import AcfModel
from rotbench.errors import RotbenchError
from rotbench.geometry import Rotation, box_areas, box_iou, signed


def assert_finds(detector, example, angle):
    rotation = Rotation.of(angle, (144, 128))
    best = detector.detect(rotation.image(example.read())).best(1)
    assert best.class_names.tolist() == ["lollipop"]
    assert box_iou(best.xyxy, rotation.boxes(example.boxes, detector.boxes))[0, 0] > 0.5
    assert abs(signed(best.angles[0] - angle)) <= 10
    assert 0.5 < best.scores[0] < 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("angle", [0, 70, 135, 290])
def test_every_method_finds_the_object_and_its_angle(model, unseen, method, angle):
    assert_finds(AcfDetector(model, method), unseen, angle)


def test_five_forests_serve_all_36_angles(model, unseen):
    assert sorted(model.trained) == [0, 10, 20, 30, 40]
    detector = AcfDetector(model, "multimodel")
    for angle in ANGLES:
        assert_finds(detector, unseen, angle)


def test_ellipse_boxes_are_tighter_on_a_slanted_object(model, unseen):
    image = Rotation.of(40, (144, 128)).image(unseen.read())
    corners, ellipse = (
        box_areas(AcfDetector(model, "multimodel", rule).detect(image).xyxy[0])
        for rule in ("corners", "ellipse")
    )
    assert ellipse < 0.75 * corners


def test_the_search_can_be_limited_to_some_angles(model, unseen):
    found = AcfDetector(model, "multimodel", angles=(0, 10)).windows(unseen.read())
    assert set(found[:, 3]) == {0, 10}


@pytest.mark.parametrize("method", ["rotate", "multimodel", "smart4"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (20, 45)])
def test_blank_and_tiny_images_give_nothing(model, method, shape):
    image = np.zeros((*shape, 3), np.uint8)
    found = AcfDetector(model, method).detect(image)
    assert len(found) == len(found.angles) == 0
    assert draw_rotation_map(model, image).shape == image.shape


def test_the_drawn_map_is_red_on_an_upright_object_and_cyan_on_a_lying_one(model, unseen):
    x, y = (unseen.boxes[0].reshape(2, 2).mean(axis=0)).astype(int)
    red, green, blue = draw_rotation_map(model, unseen.read())[y, x]
    assert red > green == blue
    red, green, blue = np.rot90(draw_rotation_map(model, np.rot90(unseen.read())), -1)[y, x]
    assert red < green == pytest.approx(float(blue), abs=1)


@pytest.mark.parametrize("options", [{"method": "smart3"}, {"boxes": "mask"}, {"angles": (5,)}])
def test_bad_options_are_refused(model, options):
    with pytest.raises(RotbenchError, match=next(iter(options))):
        AcfDetector(model, **options)


def test_a_grey_image_is_refused(model):
    with pytest.raises(RotbenchError, match="RGB uint8"):
        AcfDetector(model).detect(np.zeros((64, 64), np.uint8))


def test_a_saved_model_detects_the_same(model, unseen, tmp_path):
    model.save(tmp_path)
    before, after = (
        AcfDetector(m).windows(unseen.read()) for m in (model, AcfModel.load(tmp_path))
    )
    assert len(before)
    np.testing.assert_array_equal(before, after)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("10.features", lambda array: array + np.int16(100), "outside the window"),
        ("10.features", lambda array: array.astype(np.int64), "int16"),
        ("0.thresholds", lambda array: array[:-1], "thresholds"),
        ("40.votes", lambda array: array * np.nan, "finite"),
        ("orientation_response", lambda array: array[:5], "36 numbers"),
    ],
)
def test_damaged_arrays_are_refused(model, tmp_path, name, damage, message):
    model.save(tmp_path)
    arrays = load_file(tmp_path / "weights.safetensors")
    save_file(arrays | {name: damage(arrays[name])}, tmp_path / "weights.safetensors")
    with pytest.raises(RotbenchError, match=message):
        AcfModel.load(tmp_path)


@pytest.mark.parametrize(
    "change", [{"format": 2}, {"classes": []}, {"window": [0, 10**6]}, {"symmetric": False}]
)
def test_a_damaged_description_is_refused(model, tmp_path, change):
    model.save(tmp_path)
    path = tmp_path / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(RotbenchError, match="not a usable ACF model"):
        AcfModel.load(tmp_path)


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
def test_a_cut_or_missing_file_is_refused(model, tmp_path, name):
    model.save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:50])
    with pytest.raises(RotbenchError, match=name):
        AcfModel.load(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(RotbenchError, match=name):
        AcfModel.load(tmp_path)


def test_acf_does_not_import_torch():
    code = "import sys, rotbench.acf.detector, rotbench.acf.training; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
