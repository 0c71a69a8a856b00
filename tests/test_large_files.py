"""The paths that large files take give what Python's own `json` and the plain readers give."""

import json
from dataclasses import asdict

import numpy as np
import pytest

from rotbench import RotbenchError, load_dataset
from rotbench.datasets.formats.coco import bulk, reading
from rotbench.datasets.oriented import for_iou
from rotbench.datasets.results import Results, read_results
from rotbench.datasets.results.table import ONLY_BOXES
from rotbench.datasets.results.writing import ResultsWriter
from rotbench.system.json_numbers import read_columns
from tests.helpers import edit_json, read_json, write_coco, write_json

SQUARE = [1, 1, 9, 1, 9, 9.5, 1, 9]
PLAIN = {"bbox": [1, 1, 8, 8.5], "area": 60.5, "iscrowd": 0, "segmentation": [SQUARE]}


def test_numbers_are_read_to_the_last_bit():
    random = np.random.default_rng(0)
    values = random.normal(size=4000) * 10.0 ** random.integers(-30, 30, 4000)
    pixels = random.uniform(0, 2000, 4000)
    texts = [
        repr(value) for part in (values, pixels, np.float32(pixels)) for value in part.tolist()
    ]
    texts += [f"{value:.{digits}f}" for digits in range(24) for value in pixels[:100]]
    # Halfway between two floats, and the edges of what is worked out without Python.
    texts += ["9007199254740993", "4503599627370497.5", "1E22", "1e+23", "5e-324", "-0.0", "0e0"]
    content = "[" + ", ".join(f'{{"x": {text}}}' for text in texts) + "]"
    assert read_columns(content.encode())["x"].tobytes() == np.array(texts, float).tobytes()


@pytest.mark.parametrize("spelling", [{}, {"indent": 2}, {"separators": (",", ":")}])
def test_columns_follow_their_keys(spelling):
    records = [{"name": f"{n}, {{1}}"[: 2 * n], "box": [n, -n / 4], "id": 7 * n} for n in range(5)]
    columns = read_columns(json.dumps(records, **spelling).encode() + b"\r\n")
    assert {key: column.tolist() for key, column in columns.items()} == {
        key: [record[key] for record in records] for key in ("box", "id")
    }


@pytest.mark.parametrize(
    "second",
    [
        *(f'{{"a": {bad}, "b": "x"}}' for bad in ("01", "1.", ".5", "-", "1e", "+1", "NaN", '"1"')),
        *('{"b": 1, "a": "x"}', '{"a": 1}', '{"a": 1, "b": 2}', '{"a": 1, "b": "x\\"}', ""),
        '{"a": 1, "b": "x"},',
        '{"a": 1, "b": "x}',
    ],
)
def test_a_record_that_differs_is_left_to_a_full_parser(second):
    assert read_columns(b'[{"a": 1, "b": "x"}, {"a": 2, "b": ""}]')
    assert read_columns(f'[{{"a": 1, "b": "x"}}, {second}]'.encode()) is None


def outcome(path):
    try:
        return asdict(load_dataset(path))
    except RotbenchError as error:
        return str(error)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"iscrowd": 1, "id": "x", "image_id": "1"},
        {"area": 0},
        {"area": 1e13},
        {"bbox": [1, 1, -2, 3]},
        {"image_id": 2},
        {"category_id": 9},
        {"segmentation": []},
        {"segmentation": None},
        {"segmentation": SQUARE},
        {"segmentation": [SQUARE, SQUARE[::-1]]},
        {"segmentation": [SQUARE, [1, 2, 3, 4]]},
        {"segmentation": [SQUARE[:7], SQUARE]},
        {"segmentation": [[]]},
        {"segmentation": [[1, 1, 2, 2, 3, 3]]},
        {"segmentation": [[[1, 1], [9, 1], [9, 9]]]},
        {"segmentation": [[*SQUARE, 1e-30, 2]]},
        {"segmentation": [[*SQUARE, 1e13, 2]]},
        {"segmentation": [[*SQUARE, None, 2]]},
        {"segmentation": {"size": [60, 100], "counts": [10, 5, 5985]}},
        {"segmentation": {"size": [60, 100], "counts": [10, 5]}},
    ],
)
def test_annotations_in_bulk_are_as_one_by_one(tmp_path, monkeypatch, change):
    objects = [PLAIN | extra | {"source_id": n} for n, extra in enumerate([{}, change, {}])]
    path = write_coco(tmp_path, objects)
    edit_json(path, lambda document: document.update(info={"year": 2020}))
    expected = outcome(path)
    assert bulk.read_document(path.read_bytes())
    monkeypatch.setattr(reading, "BULK_BYTES", 0)
    np.testing.assert_equal(outcome(path), expected)


@pytest.mark.parametrize(
    "change", [{"bbox": [5, 5, 4, 2, 30]}, {"attributes": {"rotation": 30}}, {"difficult": 1}]
)
def test_a_file_with_other_keys_is_read_one_by_one(tmp_path, change):
    for objects in ([PLAIN, PLAIN | change], [PLAIN | change] * 2):
        assert bulk.read_document(write_coco(tmp_path, objects).read_bytes()) is None


@pytest.mark.parametrize("image_id", [1, 2**40, 'é"7'])
def test_written_results_are_rounded_json(tmp_path, image_id):
    path = write_coco(tmp_path, [], classes=("red", "green"))
    dataset = load_dataset(edit_json(path, lambda d: d["images"][0].update(id=image_id)))
    random, count = np.random.default_rng(0), 5000
    corners = random.normal(size=(count, 4, 2)) * 10.0 ** random.integers(-4, 9, (count, 1, 1))
    xyxy = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    corners[::3] = np.nan
    scores, labels = np.float32(random.random(count) ** 9).astype(float), np.arange(count) % 2
    scores[:3] = 0, 1, -2.5e30
    found = Results(np.zeros(count, int), labels, xyxy, scores, dataset.names, corners)
    ResultsWriter(dataset).write(tmp_path / "found.json", found)

    written = read_json(tmp_path / "found.json")
    assert written[2].pop("score") == pytest.approx(-2.5e30, rel=1e-14)
    for row, record in enumerate(written):
        box = np.append(xyxy[row, :2], xyxy[row, 2:] - xyxy[row, :2]).round(3).tolist()
        expected = {"image_id": image_id, "category_id": row % 2 + 1, "bbox": box}
        expected |= {"score": round(float(scores[row]), 8)} if row != 2 else {}
        expected |= {"corners": corners[row].round(3).tolist()} if row % 3 else {}
        assert record == expected
    assert len(written) == count


@pytest.mark.parametrize("first_id", [1, 2**40])
def test_uniform_results_are_as_any_others(tmp_path, first_id):
    path = write_coco(tmp_path, [PLAIN], classes=("red", "green"))
    images = [{"id": first_id + n, "file_name": "a.png"} for n in range(3)]
    dataset = load_dataset(edit_json(path, lambda d: d.update(images=images, annotations=[])))
    records = [
        {"score": n / 9, "bbox": [n, 2, 3.5, 4], "category_id": n % 3 + 1}
        | {"image_id": first_id + 2 - n % 3}
        for n in range(9)
    ]
    texts = list(map(json.dumps, records))
    (tmp_path / "uniform.json").write_text(f"[{', '.join(texts)}]")
    (tmp_path / "other.json").write_text(f"[{texts[0]},{', '.join(texts[1:])}]")
    assert read_columns((tmp_path / "uniform.json").read_bytes())
    assert not read_columns((tmp_path / "other.json").read_bytes())
    uniform, other = (read_results(tmp_path / f"{n}.json", dataset) for n in ("uniform", "other"))
    np.testing.assert_equal(vars(uniform), vars(other))
    assert uniform.xyxy[0].tolist() == [2, 2, 5.5, 6]


def test_a_uniform_file_keeps_its_corners(tmp_path):
    dataset = load_dataset(write_coco(tmp_path, [PLAIN]))
    corners = [[[5, 0], [9, 5], [5, 9.5], [n, 5]] for n in range(3)]
    box = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9.5], "score": 0.5}
    path = write_json(tmp_path / "found.json", [box | {"corners": own} for own in corners])
    assert read_columns(path.read_bytes())
    assert read_results(path, for_iou(dataset, "oriented")).corners.tolist() == corners
    dataset.notes.clear()
    assert read_results(path, dataset).corners is None and dataset.notes[ONLY_BOXES] == 3
