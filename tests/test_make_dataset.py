import random
import re

import numpy as np
import pytest

from rotbench import load_dataset, make_dataset, read_image
from rotbench.datasets import FORMATS
from tests.helpers import contents, edit_json, read_json, save_image, write_blocks, write_coco


@pytest.mark.parametrize("format", FORMATS)
def test_a_dataset_survives_a_round_trip(blocks, tmp_path, format):
    original = load_dataset(blocks)
    make_dataset(original, tmp_path / "there", "90", format=format)
    make_dataset(load_dataset(tmp_path / "there"), tmp_path / "back", "270", format="coco")
    back = load_dataset(tmp_path / "back")
    for before, after in zip(original.samples, back.samples, strict=True):
        assert np.array_equal(after.read(), before.read()) and after.angle == 0
        np.testing.assert_allclose(after.boxes, before.boxes, atol=2e-3)
        for old, new in zip(before.instances, after.instances, strict=True):
            assert back.names[new.category] == original.names[old.category]
            assert new.mask is not None and new.area == pytest.approx(old.area, rel=1e-3)


@pytest.mark.parametrize("format", FORMATS)
def test_all_splits_are_written_and_found_again(tmp_path, rotbench, format):
    write_blocks(tmp_path / "in" / "train", 3), write_blocks(tmp_path / "in" / "valid", 2)
    rotbench(
        "make-dataset", tmp_path / "in", tmp_path / "out", "--split", "all", "--format", format
    )
    splits = [load_dataset(tmp_path / "out", split) for split in ("train", None)]
    assert [len(split.samples) for split in splits] == [3, 2]
    assert all(sample.source_size == (121, 80) for split in splits for sample in split.samples)


def test_the_bytes_depend_on_the_seed_and_not_on_the_workers(blocks, tmp_path, rotbench):
    for name, options in {"a": ("--workers", 1), "b": ("--workers", 3), "c": ("--seed", 1)}.items():
        rotbench("make-dataset", blocks, tmp_path / name, *options)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


def test_names_neither_collide_nor_leave(tmp_path, rotbench):
    names = ["a/x.png", "b/x.png", "b/X.bmp", "../../x.png"]
    source = write_coco(tmp_path / "deep" / "in", [])
    for shade, name in enumerate(names):
        save_image(source.parent / name, np.full((60, 100, 3), shade, np.uint8))
    images = [{"id": id_, "file_name": name} for id_, name in enumerate(names)]
    edit_json(source, lambda document: document.update(images=images))
    before = contents(tmp_path)
    rotbench("make-dataset", source, tmp_path / "out", "--angles", "0")
    written = read_json(tmp_path / "out" / "annotations.json")["images"]
    assert [read_image(tmp_path / "out" / "images" / i["file_name"]).max() for i in written] == [
        0,
        1,
        2,
        3,
    ]
    assert contents(tmp_path, leave_out=["out"]) == before


def test_nothing_of_the_users_is_overwritten(blocks, tmp_path, rotbench):
    (tmp_path / "mine").mkdir(), (tmp_path / "mine" / "thesis.txt").write_text("years of work")
    before = contents(tmp_path)
    assert "did not write" in rotbench.fails("make-dataset", blocks, tmp_path / "mine")
    assert "holds the input" in rotbench.fails("make-dataset", blocks, blocks)
    assert contents(tmp_path) == before


def test_a_new_run_replaces_only_the_old_runs_files(blocks, tmp_path, rotbench):
    rotbench("make-dataset", blocks, tmp_path / "out", "--angles", "0,90")
    (tmp_path / "out" / "images" / "notes.txt").write_text("mine")
    assert "--overwrite" in rotbench.fails("make-dataset", blocks, tmp_path / "out", "--limit", 1)
    rotbench("make-dataset", blocks, tmp_path / "out", "--limit", 1, "--overwrite")
    assert sorted(path.name for path in (tmp_path / "out" / "images").iterdir()) == [
        "1.png",
        "notes.txt",
    ]
    assert "output of `make-dataset`" in rotbench.fails(
        "occupancy", blocks, "--out", tmp_path / "out"
    )


@pytest.mark.parametrize("format", FORMATS)
def test_no_mutation_of_a_valid_file_ends_in_a_traceback(tmp_path, rotbench, format):
    source = tmp_path / "in"
    make_dataset(load_dataset(write_blocks(tmp_path / "blocks", 1)), source, "30", format=format)
    files = [
        source / name for name in sorted(contents(source)) if not name.endswith(("png", "jpg"))
    ]
    values = [
        "",
        "null",
        "-1",
        "1e999",
        "[]",
        "{}",
        '""',
        "NaN",
        "[[1]]",
        "true",
        "0",
        "<a>",
        "\0",
        "é",
        "9" * 30,
    ]
    dice, statuses = random.Random(0), set()
    for _ in range(120):
        path = dice.choice(files)
        text = path.read_text()
        token = dice.choice(list(re.finditer(r'"[^"]*"|\[[^][]*\]|[\w.]+', text)))
        path.write_text(text[: token.start()] + dice.choice(values) + text[token.end() :])
        options = (
            "--canvas",
            dice.choice(["expand", "disc"]),
            "--format",
            dice.choice(list(FORMATS)),
        )
        statuses.add(rotbench.call(["make-dataset", source, tmp_path / "out", *options]).status)
        path.write_text(text)
    assert statuses == {0, 1}
