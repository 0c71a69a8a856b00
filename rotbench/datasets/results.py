"""Detections in files: COCO results, and folders of YOLO predictions."""

import json
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, NoReturn

import msgspec
import numpy as np

from rotbench.datasets import parsing, yolo
from rotbench.datasets.layout import folded
from rotbench.datasets.names import match_classes
from rotbench.datasets.records import Dataset
from rotbench.detections import Detections
from rotbench.errors import RotbenchError, raise_together, some
from rotbench.files import MAX_JSON_BYTES, read_bytes, read_json, read_lines, walk, write_json
from rotbench.geometry.boxes import bounds


def read_results(path: Path, dataset: Dataset) -> list[Detections]:
    """Each sample's detections, under the dataset's class names."""
    return _read_yolo(path, dataset) if path.is_dir() else _read_coco(path, dataset)


class _Result(msgspec.Struct, gc=False):
    image_id: int | float | str
    category_id: int | float | str
    bbox: tuple[float, float, float, float]
    score: float


def _read_coco(path: Path, dataset: Dataset) -> list[Detections]:
    content = read_bytes(path, MAX_JSON_BYTES)
    try:
        text = content.decode(json.detect_encoding(content))
        records = msgspec.json.decode(text, type=list[_Result], strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        _name_faults(path, str(error))
    images, categories = ([*map(attrgetter(key), records)] for key in ("image_id", "category_id"))
    boxes = np.fromiter(chain.from_iterable(r.bbox for r in records), float).reshape(-1, 4)
    scores = np.array([record.score for record in records])
    is_finite = (np.abs(np.column_stack([boxes, scores])) < parsing.MAX_MAGNITUDE).all()
    if not is_finite or (boxes[:, 2:] < 0).any():
        _name_faults(path, "expected finite scores and boxes")
    rows = _sample_indices(path, images, dataset)
    names = {parsing.id_key(category.id): category.name for category in dataset.categories}
    distinct = {id_: index for index, id_ in enumerate(dict.fromkeys(categories))}
    keys = [parsing.id_key(id_) for id_ in distinct]
    unknown = [key for key in keys if key not in names]
    if unknown and (len(unknown) == len(keys) or "0" in unknown):
        raise RotbenchError(
            f"{path}: category_id {some(unknown)} is not in the dataset, whose ids are "
            f"{some(list(names))}; are these class indices in place of ids?"
        )
    labels = np.array([distinct[id_] for id_ in categories], int)
    known = np.array([key in names for key in keys], bool)[labels]
    dataset.notes["detections left out for a class that the dataset lacks"] += int((~known).sum())
    class_names = np.array([names.get(key, "") for key in keys], str)
    order = np.flatnonzero(known)[np.argsort(rows[known], kind="stable")]
    boxes[:, 2:] += boxes[:, :2]
    ends = np.searchsorted(rows[order], range(1, len(dataset.samples)))
    return [
        Detections(boxes[part], scores[part], class_names[labels[part]])
        for part in np.split(order, ends)
    ]


def _name_faults(path: Path, cause: str) -> NoReturn:
    """Go through a file that is known to be faulty, record by record, to say where."""
    records, problems = read_json(path), parsing.Problems()
    if not isinstance(records, list):
        raise RotbenchError(f"{path}: expected a list of COCO results; is this a dataset?")
    for position, record in enumerate(records):
        with problems.at(path, f"result {position}"):
            parsing.box(0, 0, *parsing.numbers(record["bbox"], "bbox", 4)[2:])
            parsing.number(record["score"], "score")
            parsing.id_key(record["image_id"]), parsing.id_key(record["category_id"])
    raise_together(problems)
    raise RotbenchError(f"{path}: {cause}")


def _sample_indices(path: Path, ids: list[Any], dataset: Dataset) -> np.ndarray:
    """Match results to images by id or else, for tools that know no ids, by file name."""

    def key(value: Any) -> str:
        text = parsing.id_key(value)
        return text.lstrip("0") if text.isdecimal() else text

    distinct = dict.fromkeys(ids)
    samples = dataset.samples
    for labels in (
        [s.id for s in samples],
        [s.path.stem for s in samples],
        [s.path.name for s in samples],
    ):
        for normalise in (parsing.id_key, key):
            index = {normalise(label): row for row, label in enumerate(labels)}
            if len(index) == len(samples) and all(normalise(id_) in index for id_ in distinct):
                rows = {id_: index[normalise(id_)] for id_ in distinct}
                return np.array([rows[id_] for id_ in ids], int)
    known = {key(sample.id) for sample in samples}
    unknown = [id_ for id_ in distinct if key(id_) not in known]
    raise RotbenchError(f"{path}: image_id {some(unknown)} is not in {dataset.source}")


def _read_yolo(folder: Path, dataset: Dataset) -> list[Detections]:
    files = {folded(path.stem): path for path in walk(folder) if path.suffix.lower() == ".txt"}
    names = dataset.names
    if name_file := files.pop("classes", None):
        names = list(filter(None, read_lines(name_file)))
    matches = match_classes(names, dataset.names)
    stems = [folded(sample.path.stem) for sample in dataset.samples]
    if len(set(stems)) < len(stems):
        raise RotbenchError(f"{folder}: some images share a name, so use a COCO results file")
    if strays := sorted(set(files) - set(stems)):
        raise RotbenchError(f"{folder}: {some(strays)} is not an image of {dataset.source}")
    problems, results = parsing.Problems(), []
    for sample, stem in zip(dataset.samples, stems, strict=True):
        rows = []
        for line, row in enumerate(read_lines(files[stem]) if stem in files else [], 1):
            if row:
                with problems.at(files[stem], f"line {line}"):
                    index, values = yolo.parse_row(row, len(names))
                    if len(values) % 2 == 0:
                        raise RotbenchError("it has no score; predict with save_conf=True")
                    if len(values) == 5:
                        box = yolo.parse_box(values[:4], sample.size)
                    else:
                        box = bounds(yolo.to_pixels(values[:-1], sample.size))
                    if names[index] in matches:
                        rows.append((box, values[-1], matches[names[index]]))
        results.append(Detections(*zip(*rows, strict=True)))
    raise_together(problems)
    return results


def write_results(path: Path, dataset: Dataset, detections: Sequence[Detections]) -> None:
    """Write COCO results under the dataset's own image and category ids."""
    ids = {category.name: category.id for category in dataset.categories}
    records = []
    for sample, found in zip(dataset.samples, detections, strict=True):
        xywh = np.column_stack([found.xyxy[:, :2], found.xyxy[:, 2:] - found.xyxy[:, :2]])
        rows = zip(xywh.round(3).tolist(), found.scores.tolist(), found.class_names, strict=True)
        records += [
            {"image_id": sample.id, "category_id": ids[name], "bbox": box, "score": round(score, 8)}
            for box, score, name in rows
        ]
    write_json(path, records)
