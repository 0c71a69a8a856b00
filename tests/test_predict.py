from pathlib import Path

import pytest

from rotbench import RotbenchError
from rotbench.datasets.rolls import rolls_of
from rotbench.models.saved import save_network
from tests.helpers import BLOBS, contents, read_json, save_image
from tests.networks import random_detector

IMAGES = [Path("flight/a.jpg"), Path("flight/b b.JPG")]


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg,10.5\nb b.jpg,-20\n",
        "\ufeffFile;Angle\r\na.jpg;10,5\r\n\r\nb b.jpg;-20\r\n",
        "Flight 7\n\nroll\tpitch\timage\n10.5\t3\tC:\\drone\\flight\\a.jpg\n-20\t4\tb b\n",
        'file, angle\n"a.jpg", 10.5°\n"b b.jpg", \u221220\nother.jpg, 3',
    ],
)
def test_rolls_as_people_save_them(tmp_path, text):
    (tmp_path / "imu.csv").write_text(text, "utf-8")
    assert rolls_of(IMAGES, str(tmp_path / "imu.csv")) == [10.5, -20]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.jpg,1", "no single row for flight/b b.JPG"),
        ("a.jpg,1\na.jpg,2", "two angles"),
        ("x/a.jpg,1\ny/a.jpg,2\nb b.jpg,3", "no single row for flight/a.jpg"),
        ("file,angle\na.jpg,10,5", "line 2"),
        ("file,roll_rad\na.jpg,1", "in degrees"),
        ("a.jpg,1,2,3", "needs a header"),
    ],
)
def test_ambiguous_rolls(tmp_path, text, cause):
    (tmp_path / "imu.csv").write_text(text)
    with pytest.raises(RotbenchError, match=cause):
        rolls_of(IMAGES, str(tmp_path / "imu.csv"))


def test_json_and_pictures(blocks, tmp_path, rotbench):
    twin = save_image(tmp_path / "blocks" / "more" / "1.png")
    rotbench("predict", blocks, twin, "--model", BLOBS, "--angle", "-90", "--out", tmp_path / "out")
    records = read_json(tmp_path / "out" / "detections.json")
    assert [record["angle"] for record in records] == [270] * 5
    assert {record["picture"] for record in records} == set(contents(tmp_path / "out")) - {
        "detections.json"
    }
    x, y, width, height = next(
        a["bbox"]
        for a in read_json(blocks / "annotations.json")["annotations"]
        if a["category_id"] == 1
    )
    assert [d["xyxy"] for d in records[0]["detections"] if d["class"] == "red"] == [
        [x, y, x + width, y + height]
    ]


def test_a_trained_folder_runs_its_own_method_and_no_other_pooling(blocks, tmp_path, rotbench):
    save_network(random_detector("fcos:resnet18"), tmp_path / "model", {})
    arguments = (
        "predict",
        blocks / "images" / "1.png",
        "--model",
        tmp_path / "model",
        "--out",
        tmp_path / "out",
    )
    rotbench(*arguments)
    [record] = read_json(tmp_path / "out" / "detections.json")
    assert record["angle"] is None and record["detections"]
    assert "rotbench train SOURCE" in rotbench.fails(*arguments, "--method", "ours16")
