"""Copies of one photo are known for what they are."""

import shutil
from pathlib import Path

from rotbench import load_dataset, make_dataset
from rotbench.datasets import Category, Dataset, Sample
from rotbench.datasets.photos import photo_ids, photo_marks
from tests.helpers import edit_json, write_blocks


def test_the_same_bytes_are_one_photo(tmp_path):
    source = write_blocks(tmp_path / "in", 4)
    assert photo_ids(load_dataset(source)) == ["1", "2", "3", "4"]
    shutil.copy(source / "images" / "2.png", source / "images" / "4.png")
    assert photo_ids(load_dataset(source)) == ["1", "2", "3", "2"]


def test_roboflows_copies_are_one_photo_even_without_their_files(tmp_path):
    names = ["a_jpg.rf.0f3c.jpg", "b_jpg.rf.77aa.jpg", "a_jpg.rf.91bd.jpg", "a.jpg", "x/a.jpg"]
    samples = [Sample(id_, tmp_path / name, (9, 9)) for id_, name in enumerate(names)]
    dataset = Dataset(Path(), "coco", [Category(1, "dog")], samples)
    assert photo_ids(dataset) == ["0", "1", "0", "3", "4"]


def test_a_rotated_set_knows_its_source_photos(tmp_path):
    source = load_dataset(write_blocks(tmp_path / "in", 2))
    make_dataset(source, tmp_path / "out", "10,20", format="yolo")
    first, second = photo_marks(source)
    assert not first & second
    assert photo_marks(load_dataset(tmp_path / "out")) == [first, first, second, second]


def test_without_stored_marks_ids_count_only_within_one_set(tmp_path):
    def forget(manifest):
        for record in manifest["images"].values():
            del record["source_marks"]

    marks = []
    for seed in (0, 1):
        source = write_blocks(tmp_path / f"in{seed}", 2, size=(121, 80 + seed))
        make_dataset(source, out := tmp_path / f"out{seed}", "10,20")
        edit_json(out / "manifest.json", forget)
        marks += photo_marks(load_dataset(out))
    assert marks[::2] == marks[1::2] and len(set(marks)) == 4
