"""Reading a YOLO split's label files."""

from pathlib import Path

import numpy as np

from rotbench.datasets import parsing
from rotbench.datasets.formats.yolo.config import POSE_KEYS, Config
from rotbench.datasets.formats.yolo.pairing import Selection, pair
from rotbench.datasets.formats.yolo.rows import keypoint_shape, parse_box, parse_row, to_pixels
from rotbench.datasets.layout import folded
from rotbench.datasets.records import Category, Dataset, Instance, Notes, Sample
from rotbench.errors import RotbenchError, raise_together
from rotbench.geometry import Size, box_areas, masks
from rotbench.geometry.boxes import bounds
from rotbench.images import shown_size
from rotbench.system.files import read_lines


def read(source: Path, config: Config, selection: Selection) -> Dataset:
    problems, notes, samples, rows = parsing.Problems(), Notes(), [], []
    pairs = pair(selection, notes)
    stems_differ = len({path.stem for path in pairs}) == len(pairs)
    for path, label in pairs.items():
        with problems.at(source):
            id_ = path.stem if stems_differ else _long_id(path, selection.images or selection.root)
            samples.append(sample := Sample(id_, path, shown_size(path), size_is_annotated=False))
            for line, text in enumerate(read_lines(label) if label else [], 1):
                if text:
                    with problems.at(label, f"line {line}"):
                        rows.append((sample, label, line, *parse_row(text, len(config["names"]))))
    shape = config.get("kpt_shape")
    with problems.at(source):
        shape = shape or keypoint_shape([row[-1] for row in rows])
    for sample, label, line, category, values in rows:
        with problems.at(label, f"line {line}"):
            sample.instances.append(_instance(line, category, values, sample.size, shape))
            notes["rows whose sixth column, a score or a track, is left out"] += len(values) == 5
    raise_together(problems)
    categories = [Category(index, name) for index, name in enumerate(config["names"], 1)]
    extra = {key: config[key] for key in POSE_KEYS if config.get(key)}
    return Dataset(source, "yolo", categories, samples, extra=extra, notes=notes)


def _long_id(path: Path, root: Path) -> str:
    below = path.relative_to(root) if path.is_relative_to(root) else path
    steps = map(folded, below.with_suffix("").parts)
    return "/".join(step for step in steps if step not in ("images", "labels")) + path.suffix


def _instance(
    line: int, category: int, values: np.ndarray, size: Size, kpt_shape: list[int] | None
) -> Instance:
    if len(values) > 5 and not kpt_shape:
        if len(values) % 2:
            raise RotbenchError(
                f"expected a box or pairs of coordinates, got {len(values)} numbers; "
                f"poses need a kpt_shape in data.yaml"
            )
        polygon = to_pixels(values, size)
        area = masks.area([polygon])
        return Instance(line, category, bounds(polygon), area, [polygon] if area else None)
    box = parse_box(values[:4], size)
    instance = Instance(line, category, box, float(box_areas(box)))
    if len(values) > 5 and kpt_shape:
        if len(values) != 4 + kpt_shape[0] * kpt_shape[1]:
            raise RotbenchError(f"{len(values)} numbers are not a box and kpt_shape {kpt_shape}")
        points = values[4:].reshape(kpt_shape)
        is_placed = points.any(axis=1) & (points >= 0).all(axis=1)
        seen = points[:, 2] if kpt_shape[1] == 3 else 2 * is_placed
        instance.keypoints = np.column_stack([to_pixels(points[:, :2], size), seen])
    return instance
