import numpy as np
import pytest

from rotbench import Detections, Rotation, evaluate, robust
from rotbench.datasets.scenes import draw_scene
from rotbench.geometry import signed
from rotbench.methods.scaled_image import content_outline
from rotbench.methods.steer import orientation
from rotbench.methods.steer.fusion import fuse
from rotbench.methods.steer.planning import Constants, choose_views
from rotbench.methods.steer.probe import ANGLES, Probe
from rotbench.methods.steer.scene import read_scene
from tests import blobs
from tests.helpers import read_json, save_image


def peaks(*angles):
    return sum(np.exp(-((signed(ANGLES - angle) / 6) ** 2)) for angle in angles)


@pytest.mark.parametrize(
    ("probabilities", "quarters", "upright"),
    [
        (peaks(2), {0}, None),
        (peaks(181), {180}, None),
        (peaks(120), {270}, 240),
        (peaks(38), {0}, 322),
        (peaks(44), {0, 270}, 316),
        (3 * peaks(120) + peaks(300), {270, 90}, 240),
        (np.ones(360), {0, 90, 180, 270}, None),
    ],
)
def test_doubt_buys_more_views(probabilities, quarters, upright):
    plan = choose_views(probabilities, Constants())
    assert (set(plan.quarters), plan.upright) == (quarters, upright)


def test_classes_come_from_the_upright_view_and_boxes_from_the_quarter_turn():
    upright = Detections([[0, 0, 100, 100], [200, 0, 250, 50]], [0.9, 0.9], ["dog", "cat"])
    tight = Detections([[10, 10, 90, 90], [200, 0, 250, 50]], [0.8, 0.9], ["sheep", "cat"])
    fused = fuse(upright, tight, Constants(pull=0.5, unseen=0.5)).best(2)
    assert fused.class_names.tolist() == ["cat", "dog"]
    assert fused.xyxy[1] == pytest.approx([5, 5, 95, 95])


def test_the_probe_sees_the_same_disc_whatever_the_canvas():
    """A level photo and a turned one differ in their scene alone, never in a blank corner."""
    squares = []
    for canvas in ("expand", "disc"):
        turned = Rotation.of(35, (300, 200), canvas).image(np.full((200, 300, 3), 200, np.uint8))
        squares.append(orientation.scene_square(turned, content_outline(turned)))
    offsets = np.arange(orientation.SIDE) + 0.5 - orientation.SIDE / 2
    on_disc = np.hypot(*np.meshgrid(offsets, offsets)) <= orientation.SIDE / 2
    assert all((square[on_disc] == 200).all() for square in squares)


def test_texture_has_no_direction():
    turned = Rotation.of(35, (300, 200)).image(
        np.random.default_rng(0).integers(20, 255, (200, 300, 3), np.uint8)
    )
    assert robust(lambda image: Detections()).run(turned).scene == "directionless"


def test_the_detector_settles_what_the_probe_doubts():
    probabilities = 2 * peaks(120) + peaks(300)
    assert choose_views(probabilities, Constants()).upright == 240
    plan = choose_views(probabilities, Constants(), {270: 0.1, 90: 3.0})
    assert plan.upright == 60 and plan.quarters[90] == 1 > plan.quarters[270]


@pytest.mark.parametrize(("sharpness", "looks"), [(30, 1), (1, 3)])
def test_doubt_buys_more_looks_and_each_is_turned_back(sharpness, looks):
    """The features here are the cosine and sine of what each look shows."""
    weights, asked = np.zeros((2, 16)), []
    weights[0, 0] = weights[1, 8] = sharpness

    def features_at(quarters):
        asked.append(quarters)
        shown = np.radians(200 + 90 * quarters)
        return np.array([np.cos(shown), np.sin(shown)])

    scene = read_scene(Probe(np.zeros(0), weights), features_at, Constants())
    assert len(asked) == looks and scene.angle == pytest.approx(200, abs=1)


def test_a_known_roll_skips_the_probe_and_takes_two_passes(monkeypatch):
    monkeypatch.setattr(orientation, "describe", None)
    image = np.full((80, 120, 3), 60, np.uint8)
    image[20:50, 30:60, 0] = 255
    rotation = Rotation.of(120, (120, 80))
    blobs.calls.clear()
    found = robust(blobs.detect)(rotation.image(image), angle=120)
    assert len(blobs.calls) == 2 and np.abs(np.subtract(blobs.calls[1][:2], (80, 120))).max() <= 3
    np.testing.assert_allclose(found.best(1).xyxy, rotation.boxes([30, 20, 60, 50]), atol=4)


def test_quarter_turns_share_looks_and_the_report_shows_the_error(blocks, tmp_path, monkeypatch):
    looks, describe = [], orientation.describe
    monkeypatch.setattr(orientation, "describe", lambda *a: looks.append(1) or describe(*a))
    # Blocks have no up, and steer would give no angle.
    monkeypatch.setattr(Probe, "kinds", lambda *_: np.eye(3)[0])
    run = evaluate(blocks, blobs.detect, "steer,vanilla", "10:360:90", out=tmp_path / "run")
    assert len(looks) == 4 * 4 and len(run.curves[0].angle_errors) == 16
    assert (tmp_path / "run" / "plots" / "angle-error.png").exists()
    assert (tmp_path / "run" / "plots" / "cost.png").exists()


def test_calibration_learns_a_camera_that_is_mounted_upside_down(tmp_path, rotbench, monkeypatch):
    monkeypatch.setattr("rotbench.jobs.calibrate._EXAMPLES", 160)
    scenes = [np.rot90(draw_scene(np.random.default_rng(seed))[0], 2) for seed in range(21)]
    for number, scene in enumerate(scenes[:20]):
        save_image(tmp_path / "mine" / f"{number}.png", scene)
    assert "calibrated" in rotbench("calibrate", tmp_path / "mine", "--out", tmp_path / "probe").out

    unseen = save_image(
        tmp_path / "unseen.png", Rotation.of(70, (160, 120)).image(scenes[20].copy())
    )
    rotbench(
        "predict",
        unseen,
        "--model",
        "py:tests.blobs:detect",
        "--probe",
        tmp_path / "probe",
        "--out",
        tmp_path / "out",
    )
    again = "calibrate", tmp_path / "mine", "--seed", 1, "--out", tmp_path / "probe"
    assert "--overwrite" in rotbench.fails(*again)
    assert abs(signed(read_json(tmp_path / "out" / "detections.json")[0]["angle"] - 70)) < 20
    assert "not a probe" in rotbench.fails("calibrate", tmp_path / "mine", "--out", unseen)
