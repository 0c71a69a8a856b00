"""YOLO's format: one text file an image, with a row for each box or polygon."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from rotbench.datasets import parsing
from rotbench.datasets.layout import ImageFinder, folded, parts_of, split_in, split_of_folders
from rotbench.datasets.manifest import CONTACT_SHEET
from rotbench.datasets.records import Category, Dataset, Instance, Notes, Sample, Splits
from rotbench.errors import RotbenchError, raise_together
from rotbench.geometry import Size, box_areas, masks
from rotbench.geometry.boxes import bounds, outline
from rotbench.images import is_image, shown_size
from rotbench.system.files import read_bytes, read_lines, walk, write_text
from rotbench.system.output import own_files

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")


def find(source: Path, files: list[Path], images: Path | None) -> Splits:
    configs = [path for path in files if path.suffix.lower() in (".yaml", ".yml")]
    root = source if source.is_dir() else source.parent
    config = next(filter(None, map(_config, configs)), None)
    if source.is_file():
        if config is None:
            return {}
        files = own_files(root)
    name_file = next((path for path in files if path.name.lower() in NAME_FILES), None)
    if config is None and name_file is None:
        return {}
    if config is None:
        assert name_file
        config = {"names": list(filter(None, read_lines(name_file)))}
    pictures = list(filter(is_image, walk(images) if images else files))
    pictures = [path for path in pictures if path.name != CONTACT_SHEET]
    groups = {
        split: listed
        for key, entries in config.items()
        if (split := split_in(str(key))) and entries and not images
        if (listed := _listed(entries, root, pictures))
    }
    for path in [] if groups else pictures:
        split = split_of_folders(path.relative_to(images or root).parts[:-1])
        groups.setdefault(split or "all", []).append(path)
    labels = [path for path in files if path.suffix.lower() == ".txt"]
    return {
        split: partial(_read, source, config, paths, labels, pictures, images)
        for split, paths in groups.items()
    }


def _config(path: Path) -> dict[str, Any] | None:
    try:
        # Everything as text: a class called `no` or `010` is not a boolean or a number.
        config = yaml.load(read_bytes(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise RotbenchError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(config, dict) or "names" not in config:
        return None
    names = config["names"]
    if isinstance(names, dict) and all(key.isdecimal() and len(key) < 6 for key in names):
        by_index = {int(key): name for key, name in names.items()}
        names = [by_index.get(index, str(index)) for index in range(max(by_index, default=-1) + 1)]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise RotbenchError(f"{path}: names: expected a list, or a map from index to name")
    return config | {"names": names}


def _listed(entries: Any, root: Path, pictures: list[Path]) -> list[Path]:
    """The images of a split. Its paths may be another machine's, so the longest tail counts."""
    found: list[Path] = []
    for entry in entries if isinstance(entries, list) else [entries]:
        steps = parts_of(entry) if isinstance(entry, str) else ()
        steps = tuple(step for step in steps if step not in ("/", ".."))
        tails = (root.joinpath(*steps[start:]) for start in range(len(steps) + (entry == ".")))
        place = next((tail for tail in tails if tail.exists()), None)
        if place and place.is_dir():
            found += [path for path in pictures if path.parts[: len(place.parts)] == place.parts]
        elif place:
            found += map(ImageFinder([root], root), filter(None, read_lines(place)))
    return list(dict.fromkeys(found))


def _pairing(path: Path, root: Path) -> str:
    """What an image and its label file have in common."""
    steps = path.relative_to(root).with_suffix("").parts if path.is_relative_to(root) else ()
    return "/".join(step for step in map(folded, steps) if step not in ("images", "labels"))


def _read(
    source: Path,
    config: dict[str, Any],
    paths: list[Path],
    labels: list[Path],
    pictures: list[Path],
    images: Path | None,
) -> Dataset:
    root = source if source.is_dir() else source.parent
    problems, notes, samples = parsing.Problems(), Notes(), []
    by_pairing = {_pairing(path, root): path for path in labels}
    if images:
        # Images that lie elsewhere have only their names in common with their labels.
        uses = Counter(folded(path.stem) for path in labels)
        by_name = {folded(path.stem): path for path in labels if uses[folded(path.stem)] == 1}
        by_pairing = by_name | by_pairing
    stems_differ = len({path.stem for path in paths}) == len(paths)
    for path in paths:
        with problems.at(source):
            pairing = _pairing(path, images or root)
            id_ = path.stem if stems_differ else pairing + path.suffix
            samples.append(sample := Sample(id_, path, shown_size(path), size_is_annotated=False))
            label = by_pairing.get(pairing)
            notes["images with no label file, taken to hold no objects"] += label is None
            for line, row in enumerate(read_lines(label) if label else [], 1):
                if row:
                    with problems.at(label, f"line {line}"):
                        sample.instances.append(_instance(row, line, sample.size, config))
    pictured = {_pairing(path, images or root) for path in pictures}
    folders = {_pairing(path, images or root).rpartition("/")[0] for path in paths}
    problems += [
        f"{path}: its image is missing"
        for pairing, path in by_pairing.items()
        if pairing not in pictured and pairing.rpartition("/")[0] in folders
        if "labels" in path.relative_to(root).parts and path.name.lower() not in NAME_FILES
        if not images
    ]
    raise_together(problems)
    categories = [Category(index, name) for index, name in enumerate(config["names"], 1)]
    return Dataset(source, "yolo", categories, samples, notes=notes)


def parse_row(row: str, classes: int) -> tuple[int, np.ndarray]:
    """A row's class index and its other numbers."""
    index, *values = (parsing.number(value, "row") for value in row.split())
    if index not in range(classes):
        raise RotbenchError(f"class {index:g} is not one of the {classes} that are named")
    if len(values) < 4:
        raise RotbenchError(f"expected a class and at least 4 numbers, got {len(values)}")
    return int(index), np.array(values)


def to_pixels(values: np.ndarray, size: Size) -> np.ndarray:
    if np.abs(values).max() > 2:
        raise RotbenchError(f"expected coordinates from 0 to 1, got {np.abs(values).max():g}")
    return values.reshape(-1, 2) * size


def parse_box(values: np.ndarray, size: Size) -> np.ndarray:
    centre, sides = to_pixels(values, size)
    return parsing.box(*(centre - sides / 2), *(centre + sides / 2))


def _instance(row: str, line: int, size: Size, config: dict[str, Any]) -> Instance:
    category, values = parse_row(row, len(config["names"]))
    if len(values) > 5 and "kpt_shape" not in config:
        if len(values) % 2:
            raise RotbenchError(
                f"expected a box or pairs of coordinates, got {len(values)} numbers"
            )
        polygon = to_pixels(values, size)
        area = masks.area([polygon])
        return Instance(line, category, bounds(polygon), area, [polygon] if area else None)
    box = parse_box(values[:4], size)
    instance = Instance(line, category, box, float(box_areas(box)))
    if len(values) > 5:
        points = values[4:].reshape([int(side) for side in config["kpt_shape"]])
        seen = points[:, 2] if points.shape[1] == 3 else 2 * points.any(axis=1)
        instance.keypoints = np.column_stack([to_pixels(points[:, :2], size), seen])
    return instance


def image_folder(dataset: Dataset, is_alone: bool) -> Path:
    return Path("" if is_alone else dataset.split, "images")


def write(datasets: list[Dataset], root: Path) -> Notes:
    notes = Notes()
    names = datasets[0].names
    if any(dataset.names != names for dataset in datasets):
        names = list(dict.fromkeys(name for dataset in datasets for name in dataset.names))
    objects = [item for data in datasets for sample in data.samples for item in sample.instances]
    config: dict[str, Any] = {}
    posed = {len(item.keypoints) for item in objects if item.keypoints is not None}
    points = posed.pop() if len(posed) == 1 else 0
    # A row holds one shape, and its box is that shape's. Trainers take one kind of row a dataset.
    rule = (datasets[0].rotated or {}).get("boxes", "auto")
    has_masks = any(item.mask is not None for item in objects)
    as_polygons = has_masks and rule in ("auto", "mask") and not points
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
            rows = [
                prefixes[item.category] + _row(item, sample.size, as_polygons, points)
                for item in sample.instances
                if not item.crowd
            ]
            write_text(root / folder.parent / "labels" / f"{sample.path.stem}.txt", "".join(rows))
        config[split_in(dataset.split) or "val"] = folder.as_posix()
    if "trainval" in config:
        config.setdefault("train", config.pop("trainval"))
    config |= {"kpt_shape": [points, 3]} if points else {}
    config |= {"nc": len(names), "names": dict(enumerate(names))}
    write_text(root / "data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False))
    return notes


def _row(instance: Instance, size: Size, as_polygon: bool, points: int) -> str:
    box = instance.box
    if not as_polygon:
        shape = np.array([(box[:2] + box[2:]) / 2, box[2:] - box[:2]])
    elif instance.mask is None:
        shape = outline(box, "corners")
    else:
        shape = _joined(masks.as_polygons(instance.mask))
    values = (shape / size).clip(0, 1).ravel()
    if points:
        keypoints = np.zeros((points, 3)) if instance.keypoints is None else instance.keypoints
        values = np.append(values, keypoints / (*size, 1))
    return " ".join(f"{value:.6f}" for value in values) + "\n"


def _joined(pieces: masks.Polygons) -> np.ndarray:
    """One ring through every piece, by bridges that are walked both ways and so have no area."""
    if len(pieces) == 1:
        return pieces[0]
    return np.concatenate([part for piece in pieces for part in (piece, piece[:1], pieces[0][:1])])
