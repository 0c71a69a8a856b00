"""Oriented boxes: read, turned, written, and scored against an AP that shapely computes."""

import json

import cv2
import numpy as np
import pytest
import shapely
from shapely import affinity

from rotbench import Detections, evaluate, load_dataset, make_dataset, score
from rotbench.datasets.oriented import for_iou, has_oriented_labels
from rotbench.geometry.oriented import rectangle_corners
from rotbench.metrics.ap import Evaluation
from tests.helpers import save_image, write_coco, write_json

SIZE = (160, 120)


def rectangle(x, y, width, height, clockwise):
    box = shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return shapely.get_coordinates(affinity.rotate(box, clockwise))[:4]


def as_detections(corners, scores):
    corners = np.array(corners)
    xyxy = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    return Detections(xyxy, scores, ["red"] * len(scores), corners=corners)


def shapelys_ap(truth, found, scores, threshold):
    free, hits = list(map(shapely.Polygon, truth)), []
    for index in np.argsort(scores)[::-1]:
        shape = shapely.MultiPoint(found[index]).convex_hull
        ious = [shape.intersection(other).area / shape.union(other).area for other in free]
        hits.append(max(ious, default=0) >= threshold)
        if hits[-1]:
            del free[np.argmax(ious)]
    recall, precision = np.cumsum(hits) / len(truth), np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return 100 * np.mean([precision[recall >= r].max(initial=0) for r in np.linspace(0, 1, 101)])


@pytest.mark.parametrize("seed", range(4))
def test_ap_equals_shapelys(tmp_path, seed):
    random = np.random.default_rng(seed)
    boxes = random.uniform((30, 30, 8, 20, -90), (130, 90, 30, 60, 90), (13, 5))
    dataset = load_dataset(write_coco(tmp_path, [{"bbox": b} for b in boxes.tolist()], SIZE))
    guesses = np.tile(boxes, (3, 1)) + random.normal(0, (1.5, 1.5, 1, 3, 6), (39, 5))
    # In any order, as other tools give their corners.
    found, scores = [random.permutation(rectangle(*box)) for box in guesses], random.random(39)
    metrics = Evaluation(for_iou(dataset, "auto"), [as_detections(found, scores)]).metrics()
    truth = [rectangle(*box) for box in boxes]
    expected = [shapelys_ap(truth, found, scores, level) for level in np.linspace(0.5, 0.95, 10)]
    assert 10 < metrics["mAP"] == pytest.approx(np.mean(expected))
    assert metrics["AP50"] == pytest.approx(expected[0])


@pytest.mark.parametrize("kind", ["corners", "segmentation", "yolo"])
def test_a_box_that_crosses_the_truth_like_an_x_is_wrong(tmp_path, rotbench, kind):
    source = write_coco(tmp_path / "in", [{"bbox": [80, 60, 10, 90, 45]}], SIZE)
    scores = {}
    for clockwise in (45, -45):
        corners, path = rectangle(80, 60, 10, 90, clockwise), tmp_path / f"found{clockwise}"
        if kind == "yolo":
            path.mkdir()
            (path / "a.txt").write_text(" ".join(map(str, [0, *(corners / SIZE).ravel(), 0.9])))
        else:
            shape = corners.tolist() if kind == "corners" else [corners.ravel().tolist()]
            box = [*corners.min(axis=0), *np.ptp(corners, axis=0)]
            write_json(
                path, [{"image_id": 1, "category_id": 1, "bbox": box, "score": 1, kind: shape}]
            )
        scores[clockwise] = json.loads(rotbench("score", source, path, "--json").out)
        assert score(source, path, iou="box").metrics["mAP"] == 100
    assert [(own["mAP"], own["iou"]) for own in scores.values()] == [
        (100, "oriented"),
        (0, "oriented"),
    ]


@pytest.mark.parametrize(
    ("shapes", "is_oriented"),
    [
        ([None, rectangle(50, 50, 20, 30, 10)], True),
        ([rectangle(50, 50, 20, 30, 10)[[0, 1, 2, 3, 0]]], True),
        ([None, rectangle(50, 50, 20, 30, 90)], False),
        ([rectangle(50, 50, 20, 30, 10), rectangle(50, 50, 20, 30, 10)[:3]], False),
        ([np.array([[40, 40], [60, 40], [90, 60], [10, 60]])], False),
    ],
)
def test_auto_means_rectangles_of_which_some_are_tilted(tmp_path, shapes, is_oriented):
    objects = [
        {
            "bbox": [30, 30, 40, 40],
            "segmentation": [] if shape is None else [shape.ravel().tolist()],
        }
        for shape in shapes
    ]
    source = write_coco(tmp_path / "in", objects, SIZE)
    assert has_oriented_labels(load_dataset(source)) == is_oriented
    make_dataset(source, tmp_path / "set", [25])
    assert has_oriented_labels(load_dataset(tmp_path / "set")) == is_oriented


def bars(image):
    """The smallest rectangle round each bright red patch."""
    outlines = cv2.findContours((image[..., 0] > 157).view(np.uint8), cv2.RETR_EXTERNAL, 1)[0]
    fits = [cv2.minAreaRect(outline) for outline in outlines]
    corners = [
        rectangle(x + 0.5, y + 0.5, w + 0.5, h + 0.5, angle) for (x, y), (w, h), angle in fits
    ]
    return as_detections(corners, [1.0] * len(corners))


@pytest.mark.parametrize("format", [None, "coco", "yolo", "dota"])
def test_oriented_boxes_meet_their_objects_at_every_angle(tmp_path, no_plots, format):
    boxes, pixels = (
        [[50, 60, 18, 80, 30], [115, 60, 16, 70, -20]],
        np.full((120, 160, 3), 60, np.uint8),
    )
    for box in boxes:
        shape = shapely.Polygon(rectangle(*box))
        pixels[shapely.contains_xy(shape, *np.mgrid[:120, :160][::-1] + 0.5), 0] = 255
    source, angles = (
        write_coco(tmp_path / "in", [{"bbox": b} for b in boxes], SIZE, pixels),
        [0, 50, 200],
    )
    if format:
        make_dataset(source, tmp_path / "set", angles, format=format)
        source, angles = tmp_path / "set", None

    def upright_only(image):
        return bars(image).replaced(corners=None)

    models = [(bars, "vanilla,tta8"), (upright_only, "vanilla")]
    run = evaluate(source, models, angles=angles, out=tmp_path / "run")
    assert [row["AP75"] for row in run.results[:6]] == [100] * 6 and run.summary[2]["mean"] < 15
    assert "oriented" in run.description["setting"]
    if not format:
        written = tmp_path / "run" / "detections" / "bars_vanilla_0.json"
        assert score(source, written).metrics["mAP"] == run.results[0]["mAP"]


def test_dota_as_its_makers_publish_it(tmp_path):
    save_image(tmp_path / "val" / "images" / "P0001.png", size=SIZE)
    save_image(tmp_path / "val" / "images" / "P0002.png", size=SIZE)
    (tmp_path / "val" / "labelTxt-v1.0").mkdir()
    (tmp_path / "val" / "labelTxt-v1.0" / "P0001.txt").write_bytes(
        b"imagesource:GoogleEarth\r\ngsd:0.146\r\n"
        b"30 10 50 30 40 40 20 20 small-vehicle 0\r\n60 60 60 80 90 80 90 60 ship 1\r\n"
    )
    dataset = load_dataset(tmp_path)
    car, ship = dataset.samples[0].instances
    assert (dataset.split, dataset.names) == ("val", ["ship", "small-vehicle"])
    assert (car.box.tolist(), car.area, car.difficult, ship.difficult) == (
        [20, 10, 50, 40],
        400,
        False,
        True,
    )
    assert (
        has_oriented_labels(dataset)
        and dataset.notes["images left out for having no label file"] == 1
    )


def test_rectangles_turn_counter_clockwise():
    [corners] = rectangle_corners(np.array([[50.0, 40]]), np.array([[10.0, 30]]), np.array([25.0]))
    assert (
        shapely.Polygon(corners).hausdorff_distance(shapely.Polygon(rectangle(50, 40, 10, 30, -25)))
        < 1e-9
    )
