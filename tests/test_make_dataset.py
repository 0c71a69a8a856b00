import numpy as np
import pytest

from rotbench import RotbenchError, load_dataset, make_dataset, read_image
from rotbench.datasets import FORMATS
from rotbench.images import read_at_depth
from tests.helpers import contents, edit_json, read_json, save_image, write_coco


@pytest.mark.parametrize("format", FORMATS)
def test_masks_survive_a_round_trip(blocks, tmp_path, format):
    make_dataset(blocks, tmp_path / "out", "90", format=format)
    samples = load_dataset(tmp_path / "out").samples
    assert [item.mask is not None for sample in samples for item in sample.instances] == [True] * 12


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


def test_only_a_replaced_image_is_done_again(blocks, tmp_path, rotbench, monkeypatch):
    last, read = blocks / "images" / "4.png", []
    whole = last.read_bytes()
    last.write_bytes(whole[:-60])
    arguments = "make-dataset", blocks, tmp_path / "out", "--workers", 1
    assert "4.png" in rotbench.fails(*arguments)
    last.write_bytes(whole)
    save_image(blocks / "images" / "2.png", size=(121, 80))

    def counted(path, *rest):
        read.append(path.name)
        return read_at_depth(path, *rest)

    monkeypatch.setattr("rotbench.jobs.make_dataset.read_at_depth", counted)
    assert rotbench(*arguments).out == rotbench(*arguments).out
    assert read == ["2.png", "4.png"]
    rotbench("make-dataset", blocks, tmp_path / "unbroken")
    assert contents(tmp_path / "out") == contents(tmp_path / "unbroken")


def test_a_canvas_past_the_limit_is_refused_before_the_work(tmp_path, rotbench, monkeypatch):
    monkeypatch.setattr("rotbench.images.MAX_PIXELS", 7000)
    source = write_coco(tmp_path / "in", [])
    assert "--canvas crop" in rotbench.fails("make-dataset", source, tmp_path / "o", "--angles", 45)
    assert not (tmp_path / "o").exists()


@pytest.mark.parametrize(
    "bad",
    [
        {"format": "x"},
        {"boxes": "x"},
        {"canvas": "x"},
        {"workers": 0},
        {"angles": []},
        {"angles": [float("nan")]},
        {"out": None},
        {"datasets": []},
    ],
)
def test_bad_values_are_named(blocks, tmp_path, bad):
    with pytest.raises(RotbenchError, match=f"{next(iter(bad))}|splits"):
        make_dataset(**{"datasets": str(blocks), "out": str(tmp_path / "out")} | bad)
    assert not (tmp_path / "out").exists()
