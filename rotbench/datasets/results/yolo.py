"""A folder of YOLO predictions: a text file an image, with a score at the end of each row."""

from dataclasses import dataclass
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
    path: Path
    line: int
    sample: int
    size: Size
    number: int
    values: np.ndarray


def read_yolo(folder: Path, dataset: Dataset, as_written: bool) -> Results:
    files = list(walk(folder))
    name_files = list(filter(is_name_file, files))
    names = read_names(name_files) if name_files else dataset.names
    if not (matches := match_classes(names, dataset.names)):
        raise RotbenchError(
            f"{folder}: none of its classes, {some(names)}, is among {some(dataset.names)}"
        )
    rows = _rows(_files_by_sample(folder, files, dataset), dataset, len(names))
    samples = np.array([row.sample for row in rows], int)
    scores = np.array([row.values[-1] for row in rows])
    evidence = Evidence(dataset, samples, scores)
    is_pose = _are_poses(folder, rows, dataset, evidence)
    problems, boxes = parsing.Problems(), []
    for row in rows:
        with problems.at(row.path, f"line {row.line}"):
            boxes.append(_box(row, is_pose))
    raise_together(problems)
    xyxy = np.reshape(boxes, (-1, 4))
    if not as_written:
        examined = [rows[index] for index in evidence.rows]
        _check_columns(folder, examined, xyxy[evidence.rows], evidence)
        known = {str(number): matches.get(name, name) for number, name in enumerate(names)}
        numbers = [str(row.number) for row in examined]
        evidence.check_classes(folder, xyxy[evidence.rows], numbers, known)
    label_of = {name: dataset.distinct_names.index(match) for name, match in matches.items()}
    labels = np.array([label_of.get(names[row.number], -1) for row in rows], int)
    dataset.notes[UNKNOWN_CLASS] += int((labels < 0).sum())
    corners = box_corners(xyxy) if dataset.iou == "oriented" and not is_pose else None
    for index, row in enumerate(rows):
        if corners is not None and len(row.values) == 9:
            corners[index] = row.values[:8].reshape(4, 2) * row.size
        else:
            dataset.notes[ONLY_BOXES] += len(row.values) > 5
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


def _rows(files: dict[int, Path], dataset: Dataset, classes: int) -> list[_Row]:
    problems, rows = parsing.Problems(), []
    for index, path in sorted(files.items()):
        for line, text in enumerate(read_lines(path), 1):
            if text:
                with problems.at(path, f"line {line}"):
                    size = dataset.samples[index].size
                    rows.append(_Row(path, line, index, size, *parse_row(text, classes)))
    raise_together(problems)
    return rows


def _are_poses(folder: Path, rows: list[_Row], dataset: Dataset, evidence: Evidence) -> bool:
    """Whether rows are a box, keypoints and a score, which by length alone may be a polygon."""
    lengths = {len(row.values) for row in rows}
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
