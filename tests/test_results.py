"""Predictions that other tools wrote: the right score, or an error that names the cause."""

import pytest

from rotbench import RotbenchError, load_dataset, make_dataset, score
from tests.helpers import edit_json, read_json, write_coco, write_json
from tests.test_yolo import write

BOXES = [[30, 20, 12, 10], [60, 30, 20, 16], [45, 5, 10, 10]]
POSE = "0 0.3 0.5 0.2 0.4 0.25 0.4 {0} 0.35 0.6 {0}"


@pytest.fixture
def truth(tmp_path):
    objects = [{"bbox": box, "category_id": id_} for id_, box in enumerate(BOXES, 1)]
    return write_coco(tmp_path / "in", objects, classes=("cat", "ant", "bee"))


def results(truth, boxes=BOXES, ids=(1, 2, 3), **more):
    records = [
        {"image_id": 1, "category_id": id_, "bbox": box, "score": 0.9} | more
        for id_, box in zip(ids, boxes, strict=True)
    ]
    return write_json(truth.parent.parent / "found.json", records)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"boxes": [[x, y, x + w, y + h] for x, y, w, h in BOXES]}, "two corners"),
        ({"boxes": [[x + w / 2, y + h / 2, w, h] for x, y, w, h in BOXES]}, "the centre"),
        ({"boxes": [[side / 100 for side in box] for box in BOXES]}, "expected pixels"),
        ({"boxes": [[side * 8 for side in box] for box in BOXES]}, "outside their image"),
        ({"ids": (2, 3, 4)}, "one too high"),
        ({"ids": (3, 1, 2)}, "alphabet"),
    ],
)
def test_a_slip_is_named_and_can_be_insisted_on(truth, rotbench, change, cause):
    assert cause in rotbench.fails("score", truth, results(truth, **change))
    assert score(truth, results(truth, **change), as_written=True).metrics["mAP"] == 0


def test_a_poor_model_gets_its_poor_score(truth):
    assert score(truth, results(truth, [[0, 0, 5, 5]] * 3)).metrics["mAP"] == 0
    assert score(truth, results(truth, ids=(1, 1, 1))).metrics["AP50"] == pytest.approx(100 / 3)


def test_the_output_says_what_was_read_and_that_only_boxes_count(truth, rotbench):
    printed = rotbench("score", truth, results(truth, keypoints=[31, 21, 2])).err
    assert f"{truth} (coco, split all): 1 images, 3 objects" in printed
    assert "3 detections with masks, corners or keypoints, of which only boxes" in printed


@pytest.mark.parametrize("label", [POSE.format(2), "0 0.3 0.5 0.2 0.4"])
def test_poses_are_scored_by_their_boxes(tmp_path, label):
    files = {"classes.txt": "a", "images/a.png": None, "labels/a.txt": label}
    source = write(tmp_path / "in", files)
    found = write(tmp_path / "found", {"a.txt": POSE.format(0.8) + " 0.7"})
    assert score(source, found).metrics["mAP"] == 100
    with pytest.raises(RotbenchError, match="no score"):
        score(source, write(found, {"a.txt": POSE.format(0.8)}))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.txt": "0 .36 .4 .12 .2 87"}, "column 6: expected a score from 0 to 1, got 87"),
        ({"a.txt": "0 .9 .36 .42 .12 .17"}, "the score is in column 2"),
        ({"one/a.txt": "", "two/a.txt": ""}, "are for one image"),
        ({"a.png": None}, "save_txt"),
        ({"classes.txt": "dog", "a.txt": "0 .5 .5 .1 .1 .9"}, "none of its classes, dog"),
    ],
)
def test_faulty_text_predictions(truth, tmp_path, rotbench, files, cause):
    assert cause in rotbench.fails("score", truth, write(tmp_path / "found", files))


def test_a_set_of_crowds_has_nothing_to_score(tmp_path, rotbench):
    truth = write_coco(tmp_path / "in", [{"bbox": BOXES[0], "iscrowd": 1}])
    assert "only crowds" in rotbench.fails("score", truth, results(truth, BOXES[:1], [1]))


def test_a_limit_counts_photos_at_every_angle(blocks, tmp_path):
    make_dataset(blocks, out := tmp_path / "set", [0, 30, 60])
    edit_json(out / "annotations.json", lambda d: d["images"].sort(key=lambda i: i["angle"]))
    assert [sample.source_id for sample in load_dataset(out, limit=2).samples] == [1, 2] * 3
    objects = read_json(out / "annotations.json")["annotations"]
    found = [item | {"score": 1} for item in objects if item["image_id"] <= 6]
    scored = score(str(out), str(write_json(tmp_path / "found.json", found)), limit=2)
    assert [(point.images, point.scores[0]) for point in scored.curve.points] == [(2, 100)] * 3


def test_a_report_is_replaced_only_when_asked(truth, tmp_path, rotbench, no_plots):
    arguments = "score", truth, results(truth), "--out", tmp_path / "run"
    rotbench(*arguments), rotbench(*arguments)
    results(truth, score=0.5)
    assert "differs in detections" in rotbench.fails(*arguments)
    rotbench(*arguments, "--overwrite")
