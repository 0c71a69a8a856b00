"""voteN, radial, and steer where nothing has one up."""

import cv2
import numpy as np
import pytest
import shapely

from rotbench import Detections, RotbenchError, evaluate, robust
from rotbench.geometry import box_iou
from rotbench.geometry.oriented import rectangle_corners
from rotbench.methods.radial.lens import Lens
from rotbench.methods.radial.sector import sectors_of
from rotbench.methods.steer.method import Steer
from rotbench.methods.steer.scene import Scene
from tests import blobs
from tests.helpers import BLOBS, read_json, save_image


def with_ellipse(image, centre, sides, angle):
    """Draws a red ellipse, turned counter-clockwise, and returns the corners round it."""
    cv2.ellipse(image, (np.subtract(centre, 0.5), sides, -angle), (255, 60, 60), -1)
    return rectangle_corners(np.array([centre]), np.array([sides]), np.array([angle]))[0]


def polygon_iou(first, second):
    first, second = shapely.Polygon(first), shapely.Polygon(second)
    return first.intersection(second).area / first.union(second).area


def fisheye(size=(400, 400), centre=(200, 200), radius=200):
    """A grey circle on a noisy black ground."""
    image = np.random.default_rng(0).integers(0, 20, (size[1], size[0], 3), np.uint8)
    return cv2.circle(image, centre, radius, (60, 60, 60), -1)


def upright_only(image):
    """Finds only what stands: at least twice as tall as it is wide."""
    found = blobs.detect(image)
    width, height = (found.xyxy[:, 2:] - found.xyxy[:, :2]).T
    return found[height > 1.8 * width]


@pytest.mark.parametrize("angle", [0, 20, 45, 67, 130])
@pytest.mark.parametrize("method", ["vote8", "vote3", "vote12"])
def test_views_agree_on_one_oriented_box(angle, method):
    image = np.full((200, 260, 3), 60, np.uint8)
    corners = with_ellipse(image, (140, 90), (120, 40), angle)
    found = robust(blobs.detect, method)(image)
    assert len(found) == 1 and polygon_iou(found.corners[0], corners) > 0.85
    assert box_iou(found.xyxy, blobs.detect(image).xyxy).item() > 0.95


def test_neighbours_and_classes_stay_apart():
    image = np.full((200, 260, 3), 60, np.uint8)
    shapes = [with_ellipse(image, (x, 100), (120, 24), 60) for x in (100, 150)]
    cv2.circle(image, (220, 150), 20, (60, 255, 60), -1)
    found = robust(blobs.detect, "vote8")(image)
    assert sorted(found.class_names) == ["green", "red", "red"]
    for corners in shapes:
        assert max(polygon_iou(one, corners) for one in found.corners) > 0.8


def test_what_one_view_imagines_ranks_below_what_all_see():
    image = np.full((200, 260, 3), 60, np.uint8)
    with_ellipse(image, (140, 90), (30, 20), 30)

    def detect(view):
        found = blobs.detect(view).replaced(scores=[0.7])
        ghost = Detections([[5, 5, 30, 30]], [0.9], ["ghost"])
        return Detections.join([found, ghost]) if np.array_equal(view, image) else found

    assert robust(detect, "tta8")(image).class_names[0] == "ghost"
    assert robust(detect, "vote8")(image).class_names[0] == "red"


def test_the_surest_view_decides_the_box():
    image = np.full((200, 260, 3), 60, np.uint8)
    with_ellipse(image, (140, 90), (120, 60), 0)

    def detect(view):
        found = blobs.detect(view)
        if np.array_equal(view, image):
            return found.replaced(scores=[0.999])
        return found.replaced(xyxy=found.xyxy + np.array([-3, -3, 3, 3]), scores=[0.95])

    np.testing.assert_allclose(robust(detect, "vote4")(image).xyxy, detect(image).xyxy, atol=0.5)


def test_an_oriented_models_own_boxes_come_through():
    def detect(view):
        points = np.argwhere(view[..., 0] > 157)[:, ::-1].astype(np.float32) + 0.5
        return blobs.detect(view).replaced(corners=[cv2.boxPoints(cv2.minAreaRect(points))])

    image = np.full((200, 260, 3), 60, np.uint8)
    corners = with_ellipse(image, (140, 90), (120, 40), 25)
    [found] = robust(detect, "vote4")(image)
    assert polygon_iou(found.corners, corners) > 0.9


@pytest.mark.parametrize(
    ("size", "centre", "radius"),
    [((400, 400), (200, 200), 200), ((640, 360), (300, 170), 220), ((500, 400), (280, 190), 150)],
)
def test_the_circle_is_found_past_noise_a_caption_and_a_cut(size, centre, radius):
    image = fisheye(size, centre, radius)
    cv2.putText(image, "12:00", (2, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255))
    lens = Lens.of(image)
    assert (*lens.centre, lens.radius) == pytest.approx((*centre, radius), abs=4)


def test_a_dark_corner_does_not_move_the_centre_of_a_full_frame():
    image = np.full((300, 400, 3), 90, np.uint8)
    image[:200, :150] = 10
    assert Lens.of(image).centre == pytest.approx((200, 150), abs=1)


def test_a_sector_shows_each_pixel_where_its_mapping_says():
    ramp = np.dstack([*np.meshgrid(*[np.arange(400, dtype=np.float32) + 0.5] * 2)])
    for sector in sectors_of(Lens.of(fisheye()), (400, 400)):
        points = np.array([[60.5, 60.5], [sector.size[0] - 50.5, 150.5]])
        shown = sector.render(ramp)[points[:, 1].astype(int), points[:, 0].astype(int)]
        np.testing.assert_allclose(shown, sector.to_picture(points), atol=0.1)
        np.testing.assert_allclose(sector.from_picture(shown), points, atol=0.1)


@pytest.mark.parametrize("bearing", [0, 22.5, 100, 200, 337.5])
@pytest.mark.parametrize("distance", [60, 150])
def test_what_stands_is_found_once_at_any_bearing_and_on_a_seam(bearing, distance):
    image, turn = fisheye(), np.radians(bearing)
    centre = 200 - distance * np.sin(turn), 200 - distance * np.cos(turn)
    corners = with_ellipse(image, centre, (16, 70), bearing)
    found = robust(upright_only, "radial")(image)
    [found] = found[found.scores > 0.3]
    assert polygon_iou(found.corners, corners) > 0.7


def test_the_middle_has_no_up_and_no_repeats():
    image = fisheye()
    corners = with_ellipse(image, (203, 198), (56, 24), 70)
    [found] = robust(blobs.detect, "radial")(image)
    assert polygon_iou(found.corners, corners) > 0.85


def test_a_full_frame_is_covered_to_its_corners():
    for centre in [(14, 14), (386, 286), (120, 12), (388, 80)]:
        image = np.full((300, 400, 3), 60, np.uint8)
        cv2.circle(image, centre, 9, (255, 60, 60), -1)
        found = robust(blobs.detect, "radial")(image).best(1)
        assert box_iou(found.xyxy, blobs.detect(image).xyxy).item() > 0.6


def test_its_passes_are_the_pixels_that_the_detector_saw(blocks):
    blobs.calls.clear()
    [curve] = evaluate(blocks, blobs.detect, "radial", [0], limit=1, out=False).curves
    seen = sum(height * width for height, width, _ in blobs.calls) / (121 * 80)
    assert curve.passes == pytest.approx(seen) and 2 < seen <= 2.5


@pytest.mark.parametrize("method", ["radial", "steer"])
def test_a_given_centre_is_in_the_pixels_of_the_file(method, tmp_path, rotbench):
    image = np.full((400, 800, 3), 60, np.uint8)
    corners = with_ellipse(image, (400, 200), (20, 90), 45)
    assert not len(robust(upright_only, "vanilla")(image))
    command = "predict", save_image(tmp_path / "a.png", image), "--method", method, "--size", 600
    command += "--model", "py:tests.test_overhead:upright_only"
    rotbench(*command, "--centre", "520,320", "--out", tmp_path / "out")
    [entry] = read_json(tmp_path / "out" / "detections.json")
    assert polygon_iou(entry["detections"][0]["corners"], corners) > 0.7
    assert "outside" in rotbench.fails(*command, "--centre", "900,10", "--out", tmp_path / "no")


def test_a_centre_is_refused_where_it_would_be_wrong(blocks, rotbench):
    with pytest.raises(RotbenchError, match="not used by tta4"):
        robust(blobs.detect, "tta4", centre=(1, 2))
    command = "eval", blocks, "--model", BLOBS, "--method", "radial", "--centre"
    assert "X,Y" in rotbench.fails(*command, "middle")
    assert "--angles 0" in rotbench.fails(*command, "60,40")


@pytest.mark.parametrize(("kind", "method"), [("overhead", "radial"), ("directionless", "vote8")])
def test_steer_runs_what_the_scene_calls_for_and_says_which(kind, method, blocks, monkeypatch):
    monkeypatch.setattr(Steer, "scene_of", lambda *_: Scene(kind, np.full(360, 1 / 360)))
    image = fisheye()
    with_ellipse(image, (120, 100), (16, 70), 40)
    result = robust(blobs.detect, "steer").run(image)
    assert (result.scene, result.angle) == (kind, None)
    assert np.array_equal(result.detections.corners, robust(blobs.detect, method)(image).corners)
    run = evaluate(blocks, blobs.detect, "vanilla,steer", [0, 90], out=False)
    assert f"Scenes, as steer read them: 8 {kind}." in str(run) and not run.curves[0].scenes
