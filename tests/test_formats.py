"""The contract, for every format in the table and for the example of a user's own."""

import random
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from rotbench import RotbenchError, load_dataset, make_dataset
from rotbench.datasets import FORMATS, register_format, split_names
from rotbench.datasets.formats import known_formats
from rotbench.geometry import masks
from rotbench.system.output import own_files
from tests.helpers import ROOT, contents, edit_json, write_blocks, write_coco

EVERY_FORMAT = pytest.mark.parametrize("format", [*FORMATS, "csv"])
ODD_VALUES = ["", "null", "-1", "1e999", "[]", "{}", '""', "NaN", "[[1]]", "true", "0", "<a>"]
ODD_VALUES += ["\0", "é", "9" * 30]


@pytest.fixture(autouse=True)
def example_format(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setenv("ROTBENCH_FORMATS", "py:examples.csv_format:FORMAT")
    yield known_formats()["csv"]
    del FORMATS["csv"]


@EVERY_FORMAT
def test_labels_and_pixels_survive_a_round_trip(tmp_path, format):
    source = write_blocks(tmp_path / "in", classes=("a, b", "猫", "<no>"))
    edit_json(source / "annotations.json", lambda d: d.update(annotations=d["annotations"][:-3]))
    original = load_dataset(source)
    make_dataset(original, tmp_path / "there", [90], format=format)
    moved = shutil.move(tmp_path / "there", tmp_path / "moved é")
    assert load_dataset(moved).format == format
    make_dataset(moved, tmp_path / "back", [270], format="coco")
    back = load_dataset(tmp_path / "back")
    for before, after in zip(original.samples, back.samples, strict=True):
        assert np.array_equal(after.read(), before.read()) and after.angle == 0
        np.testing.assert_allclose(after.boxes, before.boxes, atol=2e-3)
        for old, new in zip(before.instances, after.instances, strict=True):
            assert back.names[new.category] == original.names[old.category]
            assert new.area == pytest.approx(old.area, rel=1e-3)


@EVERY_FORMAT
def test_splits_keep_their_images_and_share_one_numbering(tmp_path, rotbench, format):
    write_blocks(tmp_path / "in" / "train", 3)
    edit_json(
        write_blocks(tmp_path / "in" / "valid", 2) / "annotations.json",
        lambda d: d.update(annotations=[a for a in d["annotations"] if a["category_id"] != 3]),
    )
    out = tmp_path / "out"
    rotbench("make-dataset", tmp_path / "in", out, "--split", "all", "--format", format)
    train, val = (load_dataset(out, split) for split in ("train", None))
    assert sorted(split_names(out)) == ["train", "val"]
    assert (len(train.samples), len(val.samples)) == (3, 2) and train.categories == val.categories
    assert all(sample.source_size == (121, 80) for sample in train.samples + val.samples)
    with pytest.raises(RotbenchError, match="no split 'test'"):
        load_dataset(out, "test")


@EVERY_FORMAT
@pytest.mark.parametrize(
    ("fields", "is_kept"),
    [
        ({"iscrowd": 1}, lambda item: item.crowd),
        ({"difficult": 1}, lambda item: item.difficult),
        ({"keypoints": [12, 15, 2]}, lambda item: item.keypoints is not None),
        (
            {"segmentation": [[10, 10, 30, 10, 30, 30]]},
            lambda item: item.mask is not None and masks.area(item.mask) < 300,
        ),
    ],
)
def test_what_is_not_kept_is_counted(tmp_path, format, fields, is_kept):
    source = write_coco(tmp_path / "in", [{"bbox": [10, 10, 20, 20]} | fields])
    rule = "mask" if "segmentation" in fields else "corners"
    [written] = make_dataset(source, tmp_path / "out", [0], format=format, boxes=rule)
    objects = load_dataset(tmp_path / "out").samples[0].instances
    assert any(map(is_kept, objects)) != bool(+written.notes)


@EVERY_FORMAT
def test_a_format_claims_only_its_own_sets(blocks, tmp_path, format):
    make_dataset(blocks, out := tmp_path / "out", format=format)
    assert [name for name in FORMATS if FORMATS[name].find(out, own_files(out), None)] == [format]


@EVERY_FORMAT
def test_a_missing_image_is_named(blocks, tmp_path, rotbench, format):
    [written] = make_dataset(blocks, tmp_path / "set", format=format)
    written.samples[1].path.unlink()
    assert "image is missing" in rotbench.fails("make-dataset", tmp_path / "set", tmp_path / "out")


@EVERY_FORMAT
def test_no_mutation_of_a_valid_file_ends_in_a_traceback(tmp_path, rotbench, format):
    source = tmp_path / "in"
    make_dataset(write_blocks(tmp_path / "blocks", 1), source, "30", format=format)
    names = [name for name in sorted(contents(source)) if not name.endswith(("png", "jpg"))]
    dice, statuses = random.Random(0), set()
    for _ in range(120):
        path = source / dice.choice(names)
        text = path.read_text()
        token = dice.choice(list(re.finditer(r'"[^"]*"|\[[^][]*\]|[\w.]+', text)))
        path.write_text(text[: token.start()] + dice.choice(ODD_VALUES) + text[token.end() :])
        options = "--canvas", dice.choice(["expand", "disc"]), "--format", dice.choice([*FORMATS])
        arguments = ["make-dataset", source, tmp_path / "out", "--overwrite", *options]
        statuses.add(rotbench.call(arguments).status)
        path.write_text(text)
    assert statuses == {0, 1}


def test_the_command_line_follows_the_table(blocks, tmp_path, rotbench, monkeypatch):
    assert "csv, coco, voc, dota, yolo" in rotbench.fails(
        "make-dataset", blocks, tmp_path / "out", "--format", "x"
    )
    monkeypatch.setenv("ROTBENCH_FORMATS", "py:absent_module:FORMAT")
    assert "No module named 'absent_module'" in rotbench.fails("occupancy", blocks)


def test_a_name_cannot_be_taken_twice(example_format):
    with pytest.raises(RotbenchError, match="already a format called 'coco'"):
        register_format(replace(example_format, name="coco"))
