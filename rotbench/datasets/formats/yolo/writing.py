"""Writing YOLO's label files and its `data.yaml`."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from rotbench.datasets.formats.base import image_folder
from rotbench.datasets.formats.yolo.config import POSE_KEYS, STAND_INS
from rotbench.datasets.layout import split_in
from rotbench.datasets.records import Dataset, Instance, Notes
from rotbench.geometry import Size, masks
from rotbench.geometry.boxes import outline
from rotbench.geometry.oriented import enclosing_corners
from rotbench.system.files import write_text


def write(datasets: list[Dataset], root: Path) -> Notes:
    notes = Notes()
    names = datasets[0].names
    if any(dataset.names != names for dataset in datasets):
        names = list(dict.fromkeys(name for dataset in datasets for name in dataset.names))
    objects = [item for data in datasets for sample in data.samples for item in sample.instances]
    posed = {len(item.keypoints) for item in objects if item.keypoints is not None}
    points = posed.pop() if len(posed) == 1 else 0
    # A row holds one shape, and its box is that shape's. Trainers take one kind of row a dataset.
    rule = (datasets[0].rotated or {}).get("boxes", "auto")
    has_masks = any(item.mask is not None for item in objects)
    as_polygons = has_masks and rule in ("auto", "mask") and not points
    is_oriented = all(data.has_oriented_boxes for data in datasets if data.used_names())
    for item in objects:
        notes["crowds left out, which YOLO cannot mark"] += item.crowd
        notes["difficult objects written as ordinary ones"] += item.difficult
        notes["masks written as boxes"] += item.mask is not None and not as_polygons
        notes["objects whose keypoints YOLO cannot hold"] += (
            item.keypoints is not None and not points
        )
    for dataset in datasets:
        folder = image_folder(dataset, len(datasets) == 1)
        indices = range(len(names)) if dataset.names == names else map(names.index, dataset.names)
        prefixes = [f"{index} " for index in indices]
        for sample in dataset.samples:
            rows = []
            for item in (item for item in sample.instances if not item.crowd):
                shape = _shape(item, as_polygons, is_oriented, notes)
                rows.append(prefixes[item.category] + _row(item, shape, sample.size, points))
            write_text(root / folder.parent / "labels" / f"{sample.path.stem}.txt", "".join(rows))
    config = _split_folders(datasets)
    if points:
        config["kpt_shape"] = [points, 3]
        config |= {key: datasets[0].extra[key] for key in POSE_KEYS if key in datasets[0].extra}
    config |= {"nc": len(names), "names": dict(enumerate(names))}
    write_text(root / "data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False))
    return notes


def _split_folders(datasets: list[Dataset]) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for dataset in datasets:
        key = dataset.split if len(datasets) > 1 else split_in(dataset.split) or "val"
        config[key] = image_folder(dataset, len(datasets) == 1).as_posix()
    if "trainval" in config and "train" not in config:
        config["train"] = config.pop("trainval")
    # Ultralytics opens nothing without both of these.
    if lacking := [key for key in ("train", "val") if key not in config]:
        folder = config.get("test", next(iter(config.values())))
        config |= {key: config.get("val", folder) for key in lacking} | {STAND_INS: lacking}
    return config


def _shape(instance: Instance, as_polygon: bool, is_oriented: bool, notes: Notes) -> np.ndarray:
    """The (N, 2) pixels of a row: a centre and two sides, or the points of a ring."""
    box = instance.box
    if not as_polygon:
        return np.array([(box[:2] + box[2:]) / 2, box[2:] - box[:2]])
    if instance.mask is None:
        return outline(box, "corners")
    ring = _joined(masks.as_polygons(instance.mask))
    if not is_oriented or len(ring) == 4:
        return ring
    notes["cut oriented boxes, fitted with four corners again"] += 1
    corners = enclosing_corners(ring)
    # Held to the cut shape's own box, which keeps them on the image and leaves that box exact.
    return corners.clip(box[:2], box[2:])


def _row(instance: Instance, shape: np.ndarray, size: Size, points: int) -> str:
    values = (shape / size).clip(0, 1).ravel()
    if points:
        keypoints = np.zeros((points, 3)) if instance.keypoints is None else instance.keypoints
        values = np.append(values, keypoints / (*size, 1))
    return " ".join(f"{value:.6f}" for value in values.tolist()) + "\n"


def _joined(pieces: masks.Polygons) -> np.ndarray:
    """One ring through every piece, by bridges that are walked both ways and so have no area."""
    if len(pieces) == 1:
        return pieces[0]
    return np.concatenate([part for piece in pieces for part in (piece, piece[:1], pieces[0][:1])])
