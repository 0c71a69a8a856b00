import pytest
import yaml

from rotbench import load_dataset, make_dataset
from rotbench.datasets import split_names
from tests.helpers import save_image

ROWS = "0 0.5 0.5 0.2 0.5\r\n\r\n1.0\t0.1 0.1 0.3 0.1 0.3 0.5\r\n"
BOXES = [[40, 15, 60, 45], [10, 6, 30, 30]]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        save_image(folder / name) if text is None else (folder / name).write_text(text, "utf-8-sig")
    return folder


LAYOUTS = {
    "another machine's paths": {
        "data.yaml": "val: C:\\sets\\mine\\valid\\images\nnames: [no, b]",
        "valid/images/a.JPG": None,
        "valid/labels/a.txt": ROWS,
    },
    "ultralytics": {
        "set.yml": "path: ../old\ntrain: images/train\nval: images/val\nnames:\n  1: b\n  0: no",
        "images/train/a.jpg": None,
        "images/val/a.jpg": None,
        "labels/val/a.txt": ROWS,
    },
    "cvat": {
        "data.yaml": "Validation: Validation.txt\nnames: {0: no, 1: b}\npath: .",
        "Validation.txt": "data/images/Validation/a.png\n",
        "images/Validation/a.png": None,
        "labels/Validation/a.txt": ROWS,
    },
    "darknet": {
        "obj.names": "no\nb\n",
        "train.txt": "data/obj_train_data/a.jpg",
        "obj_train_data/a.jpg": None,
        "obj_train_data/a.txt": ROWS,
    },
    "label studio": {
        "classes.txt": "no\nb",
        "notes.json": "{}",
        "images/a.jpg": None,
        "labels/a.txt": ROWS,
    },
    "labelimg": {"classes.txt": "no\r\nb\r\n", "a.b.jpg": None, "a.b.txt": ROWS},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, layout):
    dataset = load_dataset(write(tmp_path, LAYOUTS[layout]))
    [sample] = dataset.samples
    assert dataset.names == ["no", "b"] and sample.boxes.round(6).tolist() == BOXES
    assert [item.mask is not None for item in sample.instances] == [False, True]


def test_an_image_with_no_label_file_has_no_objects(tmp_path):
    dataset = load_dataset(write(tmp_path, LAYOUTS["label studio"] | {"images/b.jpg": None}))
    assert [len(sample.instances) for sample in dataset.samples] == [2, 0]
    assert sum(dataset.notes.values()) == 1


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"labels/a.txt": "2 .5 .5 .1 .1"}, "a.txt: line 1: class 2"),
        ({"labels/a.txt": "0 50 30 10 10"}, "from 0 to 1"),
        ({"labels/a.txt": "0 0,5 0,5 0,1 0,1"}, "'0,5'"),
        ({"labels/b.txt": ROWS}, "b.txt: its image is missing"),
    ],
)
def test_faults(tmp_path, rotbench, files, cause):
    assert cause in rotbench.fails("occupancy", write(tmp_path, LAYOUTS["label studio"] | files))


def test_images_that_lie_elsewhere(tmp_path):
    write(tmp_path, {"set/classes.txt": "a\nb", "set/labels/val/a.txt": ROWS, "photos/a.jpg": None})
    dataset = load_dataset(tmp_path / "set", images=tmp_path / "photos")
    assert dataset.samples[0].boxes.round(6).tolist() == BOXES


def test_stray_xml_does_not_make_it_voc(tmp_path):
    files = LAYOUTS["label studio"] | {"images/a.jpg.aux.xml": "<PAMDataset/>"}
    assert load_dataset(write(tmp_path, files)).format == "yolo"


def pair(folder, stem="a", rows=ROWS):
    return {f"{folder}/images/{stem}.jpg": None, f"{folder}/labels/{stem}.txt": rows}


@pytest.mark.parametrize(
    "config",
    [
        "path: sets/mine\nval: images",
        "path: /elsewhere/sets/mine\nval: images",
        "val: {root}/sets/mine/images",
        "val: [sets/mine/images/a.jpg]",
        "path: sets/mine\ntrain: absent\nval: images",
    ],
)
def test_only_the_images_that_the_file_names_are_read(tmp_path, config):
    files = pair("sets/mine") | pair("sets/other", "b") | pair(".", "c")
    write(tmp_path, files | {"mine.yaml": config.format(root=tmp_path) + "\nnc: 2"})
    dataset = load_dataset(tmp_path / "mine.yaml")
    assert [(sample.id, len(sample.instances)) for sample in dataset.samples] == [("a", 2)]
    assert dataset.names == ["class_0", "class_1"]


@pytest.mark.parametrize("entry", ["../valid/images", "/old/valid/images", "val.txt"])
def test_an_absent_split_is_never_replaced(tmp_path, rotbench, entry):
    config = f"train: train/images\nval: {entry}\nnames: [a, b]"
    write(tmp_path, pair("train") | pair(".") | {"data.yaml": config})
    assert f"val split is {entry}" in rotbench.fails("occupancy", tmp_path)


def test_all_splits_go_on_without_an_absent_test_split(tmp_path, rotbench):
    config = "val: ../valid/images\ntest: ../test/images\nnames: [a, b]"
    source = write(tmp_path / "in", pair("valid") | {"data.yaml": config})
    printed = rotbench("make-dataset", source, tmp_path / "out", "--split", "all").err
    assert "left out the test split" in printed


@pytest.mark.parametrize(("images", "labels"), [("JPEGImages", "labels"), ("photos", "yolo")])
def test_labels_are_paired_and_masks_are_no_photos(tmp_path, images, labels):
    files = {f"{images}/a.jpg": None, f"{labels}/a.txt": ROWS, "masks/a.png": None}
    [sample] = load_dataset(write(tmp_path, files | {"obj.names": "a\nb"})).samples
    assert sample.boxes.round(6).tolist() == BOXES


def test_labels_that_nothing_reads_are_an_error(tmp_path, rotbench):
    write(tmp_path, {"photos/a.jpg": None, "yolo/a.jpg.txt": ROWS, "obj.names": "a\nb"})
    assert "nothing reads" in rotbench.fails("occupancy", tmp_path)


def test_poses_are_never_polygons(tmp_path, rotbench):
    files = {"classes.txt": "a"} | pair(".", rows="0 .5 .5 .2 .2 .45 .4 2 .55 .6 2")
    [item] = load_dataset(write(tmp_path, files)).samples[0].instances
    assert item.box.round(6).tolist() == [40, 24, 60, 36] and item.keypoints.shape == (2, 3)
    write(tmp_path, pair(".", rows="0 .5 .5 .2 .2 .45 .42 .55 .44 .42 .48 .45 .58"))
    assert "kpt_shape: [4, 2]" in rotbench.fails("occupancy", tmp_path)
    write(tmp_path, pair(".", rows="0 .6 .8 .8 .6 .9 .6 1 .8 .9 1"))
    assert load_dataset(tmp_path).samples[0].instances[0].mask is not None


def test_one_split_has_both_keys_and_keeps_its_flips(tmp_path):
    config = "val: images\nnames: [a]\nkpt_shape: [2, 3]\nflip_idx: [1, 0]"
    files = {"data.yaml": config} | pair(".", rows="0 .5 .5 .2 .2 .45 .4 2 .55 .6 2")
    make_dataset(write(tmp_path / "in", files), tmp_path / "out")
    written = yaml.safe_load((tmp_path / "out" / "data.yaml").read_text())
    assert (written["train"], written["val"], written["flip_idx"]) == ("images", "images", [1, 0])
    assert split_names(tmp_path / "out") == ["val"]


def test_a_cut_oriented_box_keeps_four_corners(tmp_path):
    files = {"classes.txt": "a"} | pair(".", rows="0 .5 .1 .95 .05 .98 .5 .53 .55")
    source = write(tmp_path / "in", files)
    [cut] = make_dataset(source, tmp_path / "out", [30], canvas="crop")
    [item] = load_dataset(tmp_path / "out").samples[0].instances
    assert len(cut.samples[0].instances[0].mask[0]) > 4 and len(item.mask[0]) == 4
    assert item.box == pytest.approx(cut.samples[0].boxes[0], abs=1e-3)
