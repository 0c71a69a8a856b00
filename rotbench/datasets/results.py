"""Detections in files: COCO results, and folders of YOLO predictions."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn, Self

import msgspec
import numpy as np

from rotbench.datasets import parsing
from rotbench.datasets.formats import yolo
from rotbench.datasets.layout import folded
from rotbench.datasets.names import match_classes
from rotbench.datasets.records import Dataset
from rotbench.detections import Detections
from rotbench.errors import RotbenchError, raise_together, some
from rotbench.geometry.boxes import bounds
from rotbench.system.allocator import collector_paused
from rotbench.system.files import (
    MAX_JSON_BYTES,
    read_bytes,
    read_json,
    read_lines,
    walk,
    write_json,
)


@dataclass(frozen=True)
class Results:
    """Every sample's detections in one table, sample after sample."""

    samples: np.ndarray
    labels: np.ndarray
    """Indices into `names`, or -1 for a class that the dataset lacks."""
    xyxy: np.ndarray
    scores: np.ndarray
    names: list[str]

    @classmethod
    def of(cls, dataset: Dataset, detections: Sequence[Detections]) -> Self:
        found, names = Detections.join(detections), dataset.distinct_names
        known = np.array(names, str)
        order = np.argsort(known)
        nearest = order[np.searchsorted(known[order], found.class_names).clip(max=len(names) - 1)]
        labels = np.where(known[nearest] == found.class_names, nearest, -1)
        samples = np.repeat(np.arange(len(detections)), [len(part) for part in detections])
        return cls(samples, labels, found.xyxy, found.scores, names)

    def in_sample(self, index: int) -> Detections:
        rows = np.arange(*np.searchsorted(self.samples, [index, index + 1]))
        rows = rows[self.labels[rows] >= 0]
        return Detections(
            self.xyxy[rows], self.scores[rows], np.take(self.names, self.labels[rows])
        )


def read_results(path: Path, dataset: Dataset) -> Results:
    return (
        Results.of(dataset, _read_yolo(path, dataset))
        if path.is_dir()
        else _read_coco(path, dataset)
    )


class _Result(msgspec.Struct, gc=False):
    image_id: int | float | str
    category_id: int | float | str
    bbox: tuple[float, float, float, float]
    score: float


@collector_paused()
def _read_coco(path: Path, dataset: Dataset) -> Results:
    content = read_bytes(path, MAX_JSON_BYTES)
    try:
        text = content.decode(json.detect_encoding(content))
        records = msgspec.json.decode(text, type=list[_Result], strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        _name_faults(path, str(error))
    boxes = np.fromiter(chain.from_iterable([r.bbox for r in records]), float).reshape(-1, 4)
    scores = np.fromiter([record.score for record in records], float)
    is_finite = all((np.abs(values) < parsing.MAX_MAGNITUDE).all() for values in (boxes, scores))
    if not is_finite or (boxes[:, 2:] < 0).any():
        _name_faults(path, "expected finite scores and boxes")
    boxes[:, 2:] += boxes[:, :2]
    samples = _looked_up([r.image_id for r in records], partial(_sample_indices, path, dataset))
    labels = _looked_up([r.category_id for r in records], partial(_labels, path, dataset))
    dataset.notes["detections left out for a class that the dataset lacks"] += int(
        (labels < 0).sum()
    )
    order = np.argsort(samples, kind="stable")
    boxes = boxes.take(order, axis=0)
    return Results(samples[order], labels[order], boxes, scores[order], dataset.distinct_names)


def _looked_up(ids: list[Any], look_up: Callable[[list[Any]], list[int]]) -> np.ndarray:
    """An index for each id, found once for each distinct one."""
    distinct = list(dict.fromkeys(ids))
    indices = dict(zip(distinct, look_up(distinct), strict=True))
    return np.fromiter(map(indices.__getitem__, ids), int, len(ids))


def _labels(path: Path, dataset: Dataset, ids: list[Any]) -> list[int]:
    by_name = {name: label for label, name in enumerate(dataset.distinct_names)}
    labels = {
        parsing.id_key(category.id): by_name[category.name] for category in dataset.categories
    }
    keys = list(map(parsing.id_key, ids))
    unknown = [key for key in keys if key not in labels]
    if unknown and (len(unknown) == len(keys) or "0" in unknown):
        raise RotbenchError(
            f"{path}: category_id {some(unknown)} is not in the dataset, whose ids are "
            f"{some(list(labels))}; are these class indices in place of ids?"
        )
    return [labels.get(key, -1) for key in keys]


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


def _sample_indices(path: Path, dataset: Dataset, ids: list[Any]) -> list[int]:
    """Match results to images by id or else, for tools that know no ids, by file name."""

    def key(value: Any) -> str:
        text = parsing.id_key(value)
        return text.lstrip("0") if text.isdecimal() else text

    samples = dataset.samples
    for labels in (
        [s.id for s in samples],
        [s.path.stem for s in samples],
        [s.path.name for s in samples],
    ):
        for normalise in (parsing.id_key, key):
            index = {normalise(label): row for row, label in enumerate(labels)}
            if len(index) == len(samples) and all(normalise(id_) in index for id_ in ids):
                return [index[normalise(id_)] for id_ in ids]
    known = {key(sample.id) for sample in samples}
    unknown = [id_ for id_ in ids if key(id_) not in known]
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
