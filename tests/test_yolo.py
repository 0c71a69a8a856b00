import pytest

from rotbench import load_dataset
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
