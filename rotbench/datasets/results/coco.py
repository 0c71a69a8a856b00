"""Reading COCO's results files."""

import json
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import msgspec
import numpy as np

from rotbench.datasets import parsing
from rotbench.datasets.records import Dataset
from rotbench.datasets.results.evidence import Evidence
from rotbench.datasets.results.table import ONLY_BOXES, UNKNOWN_CLASS, Results
from rotbench.errors import RotbenchError, raise_together, some
from rotbench.geometry.oriented import box_corners
from rotbench.system.allocator import collector_paused
from rotbench.system.files import MAX_JSON_BYTES, read_bytes, read_json
from rotbench.system.json_numbers import read_columns

_NOTHING = msgspec.Raw()
_GLANCE = 2**16
_COUNTABLE = 2**20
"""Up to this id, counting finds the distinct ones sooner than sorting."""
_SHAPE_KEYS = ('"segmentation"', '"keypoints"', '"corners"')
_SHAPES = {"image_id": (), "category_id": (), "bbox": (4,), "score": ()}
_Point = tuple[float, float]


class _Result(msgspec.Struct, gc=False):
    image_id: int | float | str
    category_id: int | float | str
    bbox: tuple[float, float, float, float]
    score: float


class _ShapedResult(_Result, gc=False):
    segmentation: msgspec.Raw = _NOTHING
    keypoints: msgspec.Raw = _NOTHING
    corners: tuple[_Point, _Point, _Point, _Point] | None = None

    def has_shape(self) -> bool:
        return max(len(self.segmentation), len(self.keypoints)) > len("null")


class Records(NamedTuple):
    """What a results file says, before any of it is matched with a dataset."""

    image_ids: list[Any]
    """The distinct ones, so that each is looked up once."""
    images: np.ndarray
    """Each record's index among them."""
    category_ids: list[Any]
    categories: np.ndarray
    xyxy: np.ndarray
    scores: np.ndarray
    corners: np.ndarray | None
    """(N, 4, 2), if a uniform file has them."""
    shaped: list[_ShapedResult]
    """Every record, if any other file holds masks, keypoints or corners."""


@collector_paused()
def read_records(path: Path) -> Records:
    content = read_bytes(path, MAX_JSON_BYTES)
    records = _read_uniform(content) or _read_any(path, content)
    boxes, scores = records.xyxy, records.scores
    largest = np.max(
        [[values.max(initial=0), -values.min(initial=0)] for values in (boxes, scores)]
    )
    if not largest < parsing.MAX_MAGNITUDE or any((boxes[:, side] < 0).any() for side in (2, 3)):
        _name_faults(path, "expected finite scores and boxes")
    for axis in (0, 1):
        boxes[:, axis + 2] += boxes[:, axis]
    return records


def _read_uniform(content: bytes) -> Records | None:
    """The usual file, of whole-number ids, boxes and scores, with its boxes as yet `xywh`."""
    keys = [key for key in _SHAPE_KEYS if key.encode() in content[:_GLANCE]]
    if keys not in ([], ['"corners"']):
        return None
    columns, shapes = read_columns(content) or {}, _SHAPES | ({"corners": (4, 2)} if keys else {})
    if any(key not in columns or columns[key].shape[1:] != shape for key, shape in shapes.items()):
        return None
    ids = []
    for column in (columns["image_id"].copy(), columns["category_id"].copy()):
        if not (np.abs(column).max() < 2**53 and ((whole := column.astype(int)) == column).all()):
            return None
        ids.append(_distinct_numbers(whole))
    corners = columns["corners"].copy() if keys else None
    return Records(*ids[0], *ids[1], columns["bbox"].copy(), columns["score"].copy(), corners, [])


def _read_any(path: Path, content: bytes) -> Records:
    try:
        text = content.decode(json.detect_encoding(content))
        # Plain records are quicker, and nearly every file has no other.
        has_shapes = any(key in text[:_GLANCE] for key in _SHAPE_KEYS)
        kind = list[_ShapedResult] if has_shapes else list[_Result]
        records: list[Any] = msgspec.json.decode(text, type=kind, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        _name_faults(path, str(error))
    return Records(
        *_distinct([record.image_id for record in records]),
        *_distinct([record.category_id for record in records]),
        np.fromiter(chain.from_iterable([r.bbox for r in records]), float).reshape(-1, 4),
        np.fromiter([record.score for record in records], float),
        None,
        records if has_shapes else [],
    )


@collector_paused()
def match_records(path: Path, records: Records, dataset: Dataset, as_written: bool) -> Results:
    image_ids, images, category_ids, categories, boxes, scores, corners, shaped = records
    samples, evidence = _match_images(path, dataset, image_ids, images, boxes, scores)
    known = {parsing.id_key(category.id): category.name for category in dataset.categories}
    keys = list(map(parsing.id_key, category_ids))
    if not as_written:
        _check_layout(path, dataset, samples, boxes, evidence)
        numbers = [keys[index] for index in categories[evidence.rows]]
        evidence.check_classes(path, boxes[evidence.rows], numbers, known)
    labels = _labels(path, dataset, keys, known)[categories]
    dataset.notes[UNKNOWN_CLASS] += int((labels < 0).sum())
    dataset.notes["scores outside 0 to 1, used as ranks"] += int((abs(scores - 0.5) > 0.5).sum())
    dataset.notes["images with no detections"] += int(
        (np.bincount(samples, minlength=len(dataset.samples)) == 0).sum()
    )
    if dataset.iou == "oriented":
        corners = _corners(shaped, boxes, dataset) if shaped else corners
        if corners is not None and not (np.abs(corners) < parsing.MAX_MAGNITUDE).all():
            raise RotbenchError(f"{path}: corners: expected finite numbers")
    elif corners is not None:
        dataset.notes[ONLY_BOXES] += len(corners)
        corners = None
    elif shaped:
        dataset.notes[ONLY_BOXES] += sum(r.has_shape() or bool(r.corners) for r in shaped)
    return Results(samples, labels, boxes, scores, dataset.distinct_names, corners).by_sample()


def _corners(records: list[_ShapedResult], xyxy: np.ndarray, dataset: Dataset) -> np.ndarray:
    """From `corners`, or from a `segmentation` of four points, or else from the box."""
    corners = box_corners(xyxy)
    for row, record in enumerate(records):
        if record.corners:
            corners[row] = record.corners
        elif record.has_shape():
            try:
                [ring] = msgspec.json.decode(record.segmentation, type=list[list[float]])
                corners[row] = np.reshape(ring, (4, 2))
            except msgspec.DecodeError, ValueError:
                dataset.notes[ONLY_BOXES] += 1
    return corners


def _distinct(ids: list[Any]) -> tuple[list[Any], np.ndarray]:
    indices = {id_: index for index, id_ in enumerate(dict.fromkeys(ids))}
    return list(indices), np.fromiter(map(indices.__getitem__, ids), int, len(ids))


def _distinct_numbers(ids: np.ndarray) -> tuple[list[int], np.ndarray]:
    if ids.min() < 0 or ids.max() > _COUNTABLE:
        distinct, indices = np.unique(ids, return_inverse=True)
        return distinct.tolist(), indices
    is_used = np.bincount(ids) > 0
    return np.flatnonzero(is_used).tolist(), (is_used.cumsum() - 1)[ids]


def _labels(path: Path, dataset: Dataset, keys: list[str], known: dict[str, str]) -> np.ndarray:
    unknown = [key for key in keys if key not in known]
    if unknown and (len(unknown) == len(keys) or "0" in unknown):
        raise RotbenchError(
            f"{path}: category_id {some(unknown)} is not in the dataset, whose ids are "
            f"{some(list(known))}; are these class indices in place of ids?"
        )
    by_name = {name: label for label, name in enumerate(dataset.distinct_names)}
    return np.array([by_name[known[key]] if key in known else -1 for key in keys], int)


def _check_layout(
    path: Path, dataset: Dataset, samples: np.ndarray, xyxy: np.ndarray, evidence: Evidence
) -> None:
    if len(xyxy) and 0 < xyxy.max() <= 2 and xyxy[:, :2].max() < 1:
        raise RotbenchError(f"{path}: bbox: expected pixels, but all lie between 0 and 1")
    sizes = np.array([sample.size for sample in dataset.samples])
    lefts, tops = xyxy[:, 0], xyxy[:, 1]
    outside = int(((lefts >= sizes[:, 0][samples]) | (tops >= sizes[:, 1][samples])).sum())
    if outside > max(1, len(xyxy) / 2):
        raise RotbenchError(
            f"{path}: bbox: {outside} of {len(xyxy)} lie outside their image; "
            f"were the images resized, or are these another set's results?"
        )
    dataset.notes["detections that lie outside their image"] += outside
    boxes = xyxy[evidence.rows]
    corners, sides = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    others = {
        "bbox holds two corners, not x, y, width and height": np.hstack([corners, sides]),
        "bbox begins with the centre, not the top left corner": boxes - np.tile(sides, 2) / 2,
    }
    evidence.check_boxes(path, boxes, others, 2)


def _name_faults(path: Path, cause: str) -> NoReturn:
    """Go through a file that is known to be faulty, record by record, to say where."""
    records, problems = read_json(path), parsing.Problems()
    if not isinstance(records, list):
        raise RotbenchError(f"{path}: expected a list of COCO results; is this a dataset?")
    for position, record in enumerate(records):
        with problems.at(path, f"result {position}"):
            if "bbox" not in record and ("segmentation" in record or "keypoints" in record):
                raise RotbenchError("it has no bbox, and only boxes are scored")
            parsing.box(0, 0, *parsing.numbers(record["bbox"], "bbox", 4)[2:])
            parsing.number(record["score"], "score")
            parsing.id_key(record["image_id"]), parsing.id_key(record["category_id"])
    raise_together(problems)
    raise RotbenchError(f"{path}: {cause}")


def _match_images(
    path: Path,
    dataset: Dataset,
    ids: list[Any],
    images: np.ndarray,
    xyxy: np.ndarray,
    scores: np.ndarray,
) -> tuple[np.ndarray, Evidence]:
    """Each result's sample: by id or, for tools that know no ids, by file name.

    Names such as `7.jpg` can fit both ways, and then the boxes tell which was meant.
    """
    by_id = _indices(ids, [sample.id for sample in dataset.samples])
    by_name = _indices(ids, [sample.path.stem for sample in dataset.samples])
    if by_name is None and all(isinstance(id_, str) for id_ in ids):
        by_name = _indices(ids, [sample.path.name for sample in dataset.samples])
    if by_id is None and by_name is None:
        known = {
            _unpadded(id_) for s in dataset.samples for id_ in (s.id, s.path.stem, s.path.name)
        }
        if unknown := [id_ for id_ in ids if _unpadded(id_) not in known]:
            raise RotbenchError(
                f"{path}: image_id {some(unknown)} is not in {dataset.source} ({dataset.split})"
            )
        raise RotbenchError(f"{path}: its image_ids are neither all ids nor all unique file names")
    samples = np.array(by_name if by_id is None else by_id, int)[images]
    evidence = Evidence(dataset, samples, scores)
    if by_id and by_name and by_id != by_name:
        named = np.array(by_name, int)[images]
        other = Evidence(dataset, named, scores)
        if other.overlaps(xyxy[other.rows]).sum() > evidence.overlaps(xyxy[evidence.rows]).sum():
            dataset.notes["image_ids read as file names, which fit better than as ids"] += len(ids)
            return named, other
    return samples, evidence


def _indices(ids: list[Any], labels: list[Any]) -> list[int] | None:
    for key in (parsing.id_key, _unpadded):
        index = {key(label): row for row, label in enumerate(labels)}
        if len(index) == len(labels):
            with suppress(KeyError):
                return [index[key(id_)] for id_ in ids]
    return None


def _unpadded(value: Any) -> str:
    text = parsing.id_key(value)
    return text.lstrip("0") if text.isdecimal() else text
