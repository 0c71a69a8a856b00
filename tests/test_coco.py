"""COCO files as people bring them, and what `make-dataset` makes of their objects."""

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from rotbench import load_dataset
from rotbench.geometry import masks
from tests.helpers import edit_json, read_json, save_image, write_coco, write_json

BOX = {"bbox": [10, 10, 20, 20]}


@pytest.fixture
def turn(tmp_path, rotbench):
    """The annotations after `make-dataset`, and what it printed."""

    def run(objects, angle, *options, size=(100, 60)):
        source = write_coco(tmp_path / "in", objects, size)
        printed = rotbench(
            "make-dataset", source, tmp_path / "out", "--angles", angle, "--overwrite", *options
        ).out
        return read_json(tmp_path / "out" / "annotations.json")["annotations"], printed

    return run


def block_mask():
    pixels = np.zeros((60, 100), np.uint8)
    pixels[10:20, 10:20] = 1
    return pixels


@pytest.mark.parametrize("is_compressed", [True, False])
def test_a_crowd_stays_a_crowd_with_exact_edges(turn, is_compressed):
    rle = masks.encode(block_mask())
    rle = rle if is_compressed else rle | {"counts": masks.runs(rle).tolist()}
    crowd = BOX | {"segmentation": rle, "iscrowd": 1}
    assert turn([crowd], 0)[0][0]["bbox"] == [10, 10, 10, 10]
    [turned], _ = turn([crowd], 90)
    assert (turned["iscrowd"], turned["area"], turned["bbox"]) == (1, 100, [10, 80, 10, 10])
    assert np.array_equal(coco_mask.decode(turned["segmentation"]), np.rot90(block_mask()))


@pytest.mark.parametrize(("rule", "side"), [("mask", 100), ("ellipse", 100), ("corners", 141.4)])
def test_a_disc_keeps_its_box(turn, rule, side):
    turns = np.radians(np.arange(360))
    disc = (100 + 50 * np.column_stack([np.cos(turns), np.sin(turns)])).ravel().tolist()
    [turned], _ = turn(
        [{"bbox": [50, 50, 100, 100], "segmentation": [disc]}], 45, "--boxes", rule, size=(200, 200)
    )
    assert turned["bbox"][2:] == pytest.approx([side, side], abs=0.05)


def test_the_box_covers_every_piece(turn):
    [turned], _ = turn(
        [BOX | {"segmentation": [[0, 0, 9, 0, 9, 9], [80, 40, 90, 40, 90, 50]]}], 180
    )
    assert turned["bbox"] == [10, 10, 90, 50] and len(turned["segmentation"]) == 2


def test_objects_with_no_usable_mask_use_their_box(turn):
    objects = [BOX | {"segmentation": []}, BOX | {"segmentation": [[1, 2, 3, 4]]}, BOX]
    turned, printed = turn(objects, 90, "--boxes", "mask")
    assert [item["bbox"] for item in turned] == [[10, 70, 20, 20]] * 3
    assert "3 objects with no mask" in printed


def test_cut_objects_are_clipped_before_they_are_boxed(turn):
    # At 45 degrees the first is a diamond that the top edge cuts above its widest point.
    wide = {"bbox": [70, 0, 30, 30], "segmentation": [[70, 0, 100, 0, 100, 30, 70, 30]]}
    [kept], printed = turn([wide, {"bbox": [0, 0, 8, 8]}], 45, "--canvas", "crop", size=(100, 100))
    depth = 50 - 20 * 2**0.5
    sunk = 30 * 2**0.5 - depth
    assert kept["bbox"][1] == 0 and kept["bbox"][3] == pytest.approx(depth, abs=0.01)
    assert kept["area"] == pytest.approx(900 - sunk**2, abs=0.1)
    assert "1 objects dropped" in printed and "1 objects clipped" in printed

    corner = {"bbox": [75, 0, 25, 25], "segmentation": [[75, 0, 100, 0, 100, 25, 75, 25]]}
    [kept], _ = turn([corner], 45, "--canvas", "crop", size=(100, 100))
    assert kept["bbox"][2] == pytest.approx(2 * (50 - 25 * 2**0.5), abs=0.01)


def test_keypoints_licences_and_unknown_fields_survive(tmp_path, rotbench):
    source = write_coco(
        tmp_path / "in", [BOX | {"id": 7, "keypoints": [12, 15, 2, 0, 0, 0], "note": {"a": [1]}}]
    )

    def add(document):
        document |= {"licenses": [{"id": 3}], "custom": "kept"}
        document["images"][0]["license"] = 3
        document["categories"][0]["skeleton"] = [[1, 2]]

    rotbench("make-dataset", edit_json(source, add), tmp_path / "out", "--angles", "90")
    written = COCO(tmp_path / "out" / "annotations.json").dataset
    [item], [image] = written["annotations"], written["images"]
    assert (item["keypoints"], item["num_keypoints"]) == ([15, 88, 2, 0, 0, 0], 1)
    assert (item["note"], item["source_id"], item["area"], item["iscrowd"]) == (
        {"a": [1]},
        7,
        400,
        0,
    )
    assert (image["license"], image["angle"], image["source_id"]) == (3, 90, 1)
    assert (written["licenses"], written["custom"], written["info"]) == ([{"id": 3}], "kept", {})
    assert written["categories"][0]["skeleton"] == [[1, 2]]


def test_cvats_turned_rectangles_are_read_as_turned(tmp_path):
    source = write_coco(tmp_path, [{"bbox": [30, 25, 40, 10], "attributes": {"rotation": 90}}])
    assert load_dataset(source).samples[0].boxes.tolist() == [[45, 10, 55, 50]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_numbers_as_text_in_any_unicode_encoding(tmp_path, encoding):
    save_image(tmp_path / "sub dir" / "café.PNG")
    text = """{"annotations": [{"image_id": "1", "category_id": 2.0, "iscrowd": "0",
      "bbox": ["1", "2", "3.5", 4]}], "categories": [{"id": "2", "name": "猫"}],\r
      "images": [{"id": 1, "file_name": "C:\\\\old\\\\sub dir\\\\cafe\u0301.png",
      "width": "100", "height": 60.0}]}"""
    (tmp_path / "LABELS.JSON").write_text(text, encoding=encoding)
    dataset = load_dataset(tmp_path)
    dataset.check_images()
    assert dataset.names == ["猫"] and dataset.samples[0].boxes.tolist() == [[1, 2, 4.5, 6]]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ({"bbox": [1, 2, float("nan"), 4]}, "bbox: expected a finite number"),
        ({"bbox": [1, 2, -3, 4]}, "negative size"),
        ({"bbox": [1, 2, 3]}, "expected 4 numbers"),
        (BOX | {"image_id": 5}, "image_id 5 is not in the file"),
        (BOX | {"segmentation": {"size": [60, 100], "counts": "abc"}}, "RLE mask"),
        (BOX | {"segmentation": [[1, 2, "x", 4, 5, 6]]}, "segmentation"),
    ],
)
def test_a_faulty_record_is_named(tmp_path, rotbench, item, cause):
    line = rotbench.fails(
        "make-dataset", write_coco(tmp_path / "in", [BOX, item]), tmp_path / "out"
    )
    assert "annotations.json: annotations[1] (id 2)" in line and cause in line
    assert not (tmp_path / "out").exists()


def test_problems_are_reported_together(blocks, tmp_path, rotbench):
    (blocks / "images" / "2.png").unlink()
    save_image(blocks / "images" / "4.png", size=(30, 30))
    line = rotbench.fails("make-dataset", blocks, tmp_path / "out")
    assert "2.png: the image is missing" in line and "30 x 30, but annotated as 121 x 80" in line


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"image_id": 1}]', "results file"),
        ('{"images": [{"id"', "cut off"),
        ("[" * 10**5, "nested deeper"),
    ],
)
def test_wrong_files(tmp_path, rotbench, text, cause):
    (tmp_path / "a.json").write_text(text)
    assert cause in rotbench.fails("occupancy", tmp_path / "a.json")


def test_a_missing_image_is_not_replaced_by_another_splits(tmp_path, rotbench):
    write_coco(tmp_path / "in" / "train", [BOX])
    write_coco(tmp_path / "in" / "valid", [BOX])
    (tmp_path / "in" / "valid" / "images" / "a.png").unlink()
    assert "missing" in rotbench.fails("make-dataset", tmp_path / "in", tmp_path / "out")


def test_splits_are_found_by_their_usual_names(tmp_path):
    for split in ("train2017", "val2017"):
        document = read_json(write_coco(tmp_path / "spare", [BOX]))
        write_json(tmp_path / "in" / "annotations" / f"instances_{split}.json", document)
        write_json(tmp_path / "in" / "annotations" / f"captions_{split}.json", document)
        save_image(tmp_path / "in" / split / "a.png")
    folders = [
        load_dataset(tmp_path / "in", split).samples[0].path.parent.name
        for split in (None, "train", "val2017")
    ]
    assert folders == ["val2017", "train2017", "val2017"]


@pytest.mark.parametrize("mask", ["masks/{}.png", "extra/{}.png", "images/{}.bmp"])
def test_a_missing_image_is_not_replaced_by_its_mask(blocks, tmp_path, rotbench, mask):
    for id_ in range(1, 5):
        save_image(blocks / mask.format(id_), size=(121, 80))
    (blocks / "images" / "2.png").unlink()
    assert "2.png: the image is missing" in rotbench.fails("make-dataset", blocks, tmp_path / "out")


def test_cvats_masks_are_objects(tmp_path):
    mask = {"segmentation": masks.encode(block_mask()), "iscrowd": 1}
    dataset = load_dataset(write_coco(tmp_path, [mask | {"attributes": {"occluded": False}}, mask]))
    assert [item.crowd for item in dataset.samples[0].instances] == [False, True]


def test_shapes_are_cut_to_the_photo_before_the_turn(turn):
    half = {"bbox": [80, 20, 40, 20], "segmentation": [[80, 20, 120, 20, 120, 40, 80, 40]]}
    objects = [half, {"bbox": half["bbox"]}, {"bbox": [40, 65, 10, 10]}]
    [polygon, box], printed = turn(objects, 45)
    assert polygon["bbox"][2:] == pytest.approx([20 * 2**0.5] * 2, abs=0.01)
    assert box["bbox"][2:] == pytest.approx([20, 20], abs=0.01) and box["area"] == 400
    assert "2 objects clipped for" in printed and "1 objects dropped for lying outside" in printed


def test_a_fifth_number_is_degrees_clockwise(tmp_path, rotbench):
    source = write_coco(tmp_path, [{"bbox": [50, 30, 40, 10, 90]}])
    assert load_dataset(source).samples[0].boxes.tolist() == [[45, 10, 55, 50]]
    write_coco(tmp_path, [{"bbox": [50, 30, 40, 10, 1.57]}])
    assert "degrees clockwise" in rotbench.fails("occupancy", source)
