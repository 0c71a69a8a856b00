"""A folder of YOLO predictions: a text file an image, with a score at the end of each row."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from rotbench.datasets import parsing
from rotbench.datasets.formats.yolo.config import is_name_file, read_names
from rotbench.datasets.formats.yolo.rows import parse_box, parse_row, to_pixels
from rotbench.datasets.layout import folded
from rotbench.datasets.names import match_classes
from rotbench.datasets.records import Dataset
from rotbench.datasets.results.evidence import Evidence
from rotbench.datasets.results.table import ONLY_BOXES, UNKNOWN_CLASS, Results
from rotbench.errors import RotbenchError, raise_together, some
from rotbench.geometry import Size
from rotbench.geometry.boxes import bounds, centres_to_xyxy
from rotbench.geometry.oriented import box_corners
from rotbench.images import is_image
from rotbench.system.files import read_lines, walk

_NO_SCORE = "it has no score in its last column; predict with save_conf=True"


@dataclass(slots=True)
class _Row:
    size: Size
    number: int
    values: np.ndarray


@dataclass(frozen=True)
class _Rows:
    """The rows of all files, which may differ in length, as columns."""

    samples: np.ndarray
    lines: np.ndarray
    sizes: np.ndarray
    numbers: np.ndarray
    """Each row's class and then its values, row after row."""
    starts: np.ndarray
    lengths: np.ndarray
    """Of the values alone."""

    def __getitem__(self, row: int) -> _Row:
        start, (width, height) = self.starts[row], self.sizes[row].tolist()
        values = self.numbers[start + 1 : start + 1 + self.lengths[row]]
        return _Row((width, height), int(self.numbers[start]), values)

    def values(self, rows: np.ndarray, count: int) -> np.ndarray:
        """The first `count` values of these rows."""
        return self.numbers[self.starts[rows, None] + np.arange(1, count + 1)]


def read_yolo(folder: Path, dataset: Dataset, as_written: bool) -> Results:
    files = list(walk(folder))
    name_files = list(filter(is_name_file, files))
    names = read_names(name_files) if name_files else dataset.names
    if not (matches := match_classes(names, dataset.names)):
        raise RotbenchError(
            f"{folder}: none of its classes, {some(names)}, is among {some(dataset.names)}"
        )
    by_sample = _files_by_sample(folder, files, dataset)
    rows = _rows(by_sample, dataset, len(names))
    samples, scores = rows.samples, rows.numbers[rows.starts + rows.lengths]
    evidence = Evidence(dataset, samples, scores)
    is_pose = _are_poses(folder, rows, dataset, evidence)
    xyxy, is_done = _plain_boxes(rows, scores)
    problems = parsing.Problems()
    for index in np.flatnonzero(~is_done | is_pose).tolist():
        with problems.at(by_sample[samples[index]], f"line {rows.lines[index]}"):
            xyxy[index] = _box(rows[index], is_pose)
    raise_together(problems)
    if not as_written:
        examined = [rows[index] for index in evidence.rows]
        _check_columns(folder, examined, xyxy[evidence.rows], evidence)
        known = {str(number): matches.get(name, name) for number, name in enumerate(names)}
        numbers = [str(row.number) for row in examined]
        evidence.check_classes(folder, xyxy[evidence.rows], numbers, known)
    label_of = {name: dataset.distinct_names.index(match) for name, match in matches.items()}
    labels = np.array([label_of.get(name, -1) for name in names], int)
    labels = labels[rows.numbers[rows.starts].astype(int)]
    dataset.notes[UNKNOWN_CLASS] += int((labels < 0).sum())
    corners, unused_shapes = None, int((rows.lengths > 5).sum())
    if dataset.iou == "oriented" and not is_pose:
        corners, oriented = box_corners(xyxy), np.flatnonzero(rows.lengths == 9)
        corners[oriented] = rows.values(oriented, 8).reshape(-1, 4, 2) * rows.sizes[oriented, None]
        unused_shapes -= len(oriented)
    dataset.notes[ONLY_BOXES] += unused_shapes
    return Results(samples, labels, xyxy, scores, dataset.distinct_names, corners)


def _files_by_sample(folder: Path, files: list[Path], dataset: Dataset) -> dict[int, Path]:
    indices = {folded(sample.path.stem): index for index, sample in enumerate(dataset.samples)}
    if len(indices) < len(dataset.samples):
        raise RotbenchError(f"{folder}: some images share a name, so use a COCO results file")
    texts = [path for path in files if path.suffix.lower() == ".txt" and not is_name_file(path)]
    if not texts and (others := [path.name for path in files if not is_name_file(path)]):
        advice = "predict with save_txt=True" if is_image(Path(others[0])) else "name the file"
        raise RotbenchError(f"{folder}: holds {some(others, 2)} but no .txt predictions; {advice}")
    if strays := [path.stem for path in texts if folded(path.stem) not in indices]:
        raise RotbenchError(
            f"{folder}: {some(strays)} is not an image of {dataset.source} ({dataset.split})"
        )
    found: dict[int, Path] = {}
    for path in texts:
        if (first := found.setdefault(indices[folded(path.stem)], path)) != path:
            raise RotbenchError(f"{first} and {path} are for one image; name one run's folder")
    note = "images with no prediction file, taken to have no detections"
    dataset.notes[note] += len(indices) - len(found)
    return found


def _rows(files: dict[int, Path], dataset: Dataset, classes: int) -> _Rows:
    samples, lines, lengths, numbers = list[int](), list[int](), list[int](), [np.zeros(0)]
    problems = parsing.Problems()
    for index, path in sorted(files.items()):
        texts = read_lines(path)
        own = [words for words in map(str.split, texts) if words]
        if (parsed := _parsed(own, classes)) is None:
            for line, text in enumerate(texts, 1):
                with problems.at(path, f"line {line}"):
                    if text:
                        parse_row(text, classes)
            continue
        samples += [index] * len(own)
        lines += [line for line, text in enumerate(texts, 1) if text]
        lengths += map(len, own)
        numbers.append(parsed)
    raise_together(problems)
    sizes = np.array([sample.size for sample in dataset.samples])[samples]
    columns = np.array(samples, int), np.array(lines, int), sizes, np.concatenate(numbers)
    return _Rows(*columns, np.cumsum([0, *lengths])[:-1], np.array(lengths, int) - 1)


def _parsed(rows: list[list[str]], classes: int) -> np.ndarray | None:
    """A file's numbers, or None if `parse_row` refuses one of its rows."""
    try:
        numbers = np.fromiter(map(float, chain.from_iterable(rows)), float)
    except ValueError:
        return None
    is_sound = (np.abs(numbers) < parsing.MAX_MAGNITUDE).all() and all(len(row) > 4 for row in rows)
    used = map(float, {row[0] for row in rows})
    return numbers if is_sound and all(c.is_integer() and 0 <= c < classes for c in used) else None


def _plain_boxes(rows: _Rows, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What `_box` gives for the faultless rows of a box or of four corners, and which those are."""
    xyxy, is_done = np.empty((len(scores), 4)), np.zeros(len(scores), bool)
    for count in (4, 8):
        own = np.flatnonzero((rows.lengths == count + 1) & (scores >= 0) & (scores <= 1))
        shares = rows.values(own, count)
        pixels = shares * np.tile(rows.sizes[own], count // 2)
        xyxy[own] = centres_to_xyxy(pixels) if count == 4 else bounds(pixels.reshape(-1, 4, 2))
        is_done[own] = (np.abs(shares) < 2).all(axis=1) & (xyxy[own, 2:] >= xyxy[own, :2]).all(1)
    return xyxy, is_done


def _are_poses(folder: Path, rows: _Rows, dataset: Dataset, evidence: Evidence) -> bool:
    """Whether rows are a box, keypoints and a score, which by length alone may be a polygon."""
    lengths = np.unique(rows.lengths).tolist()
    if len(lengths) != 1 or (length := lengths.pop()) <= 6:
        return False
    examined = [rows[index] for index in evidence.rows]
    table = np.reshape([row.values for row in examined], (-1, length))
    sizes = np.reshape([row.size * 2 for row in examined], (-1, 4))
    rings = table[:, : length // 2 * 2].reshape(len(table), length // 2, 2)
    as_rings = bounds(rings) * sizes
    as_boxes = centres_to_xyxy(table[:, :4]) * sizes
    objects = (item for sample in dataset.samples for item in sample.instances)
    points = next((len(item.keypoints) for item in objects if item.keypoints is not None), 0)
    if points and length - 5 in (2 * points, 3 * points):
        return True
    is_bare_pose = points and length - 4 in (2 * points, 3 * points)
    fits_boxes = evidence.overlaps(as_boxes).sum() > 1.1 * evidence.overlaps(as_rings).sum()
    if is_bare_pose or (fits_boxes and (length - 5) % 3):
        raise RotbenchError(f"{folder}: its rows are a box and keypoints, but {_NO_SCORE}")
    return bool(fits_boxes)


def _box(row: _Row, is_pose: bool) -> np.ndarray:
    values = row.values
    if len(values) % 2 == 0 and not is_pose:
        raise RotbenchError(_NO_SCORE)
    if not 0 <= values[-1] <= 1:
        raise RotbenchError(
            f"column {len(values) + 1}: expected a score from 0 to 1, got {values[-1]:g}"
        )
    if len(values) == 5 or is_pose:
        return parse_box(values[:4], row.size)
    return bounds(to_pixels(values[:-1], row.size))


def _check_columns(folder: Path, rows: list[_Row], xyxy: np.ndarray, evidence: Evidence) -> None:
    sizes = np.reshape([row.size * 2 for row in rows], (-1, 4))
    table = np.reshape([row.values[:5] for row in rows], (-1, 5))
    after_score = centres_to_xyxy(table[:, 1:]) * sizes
    for index, row in enumerate(rows):
        if len(row.values) > 5 and len(row.values) % 2:
            after_score[index] = bounds(row.values[1:].reshape(-1, 2) * row.size)
    evidence.check_boxes(folder, xyxy, {"the score is in column 2, not the last": after_score}, 1)
    others = {
        "columns 2 to 5 are two corners, not a centre and a size": table[:, :4] * sizes,
        "columns 2 and 3 are a corner, not the centre": xyxy
        + np.tile(table[:, 2:4], 2) * sizes / 2,
    }
    evidence.check_boxes(folder, xyxy, others, 2)
