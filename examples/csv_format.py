"""A dataset format of your own: a CSV file of boxes for each split, beside an image folder.

ROTBENCH_FORMATS=py:examples.csv_format:FORMAT rotbench make-dataset in out --format csv
"""

import csv
from functools import partial
from pathlib import Path

import numpy as np

from rotbench import RotbenchError
from rotbench.datasets import Category, Dataset, Format, Instance, Notes, Sample, Splits

SUFFIX = ".boxes.csv"
SIDES = ["left", "top", "right", "bottom"]
COLUMNS = ["file", "width", "height", "class", *SIDES]


def find(source: Path, files: list[Path], images: Path | None) -> Splits:
    tables = [path for path in files if path.name.endswith(SUFFIX)]
    return {path.name.removesuffix(SUFFIX): partial(read, path, tables, images) for path in tables}


def read(path: Path, tables: list[Path], images: Path | None) -> Dataset:
    # The classes of every split, so that all of them are numbered alike.
    names = sorted({row["class"] for table in tables for row in rows_of(table)} - {""})
    samples: dict[str, Sample] = {}
    for line, row in enumerate(rows_of(path), 2):
        try:
            size = int(row["width"]), int(row["height"])
            box = np.array([float(row[side]) for side in SIDES if row["class"]])
            if min(size) < 1 or not np.isfinite(box).all() or (box[2:] < box[:2]).any():
                raise ValueError("not a size and a box")
        except ValueError as error:
            raise RotbenchError(f"{path}: line {line}: {error}") from None
        image = (images or path.parent / "images") / row["file"]
        sample = samples.setdefault(row["file"], Sample(image.stem, image, size))
        if row["class"]:
            area = float(np.prod(box[2:] - box[:2]))
            sample.instances.append(Instance(line, names.index(row["class"]), box, area))
    categories = [Category(number, name) for number, name in enumerate(names, 1)]
    return Dataset(path, "csv", categories, list(samples.values()))


def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file, restval="")
        if reader.fieldnames != COLUMNS:
            raise RotbenchError(f"{path}: expected the columns {', '.join(COLUMNS)}")
        return list(reader)


def image_folder(dataset: Dataset, is_alone: bool) -> Path:
    return Path("images")


def write(datasets: list[Dataset], root: Path) -> Notes:
    notes = Notes()
    for dataset in datasets:
        rows: list[list[object]] = [list(COLUMNS)]
        for sample in dataset.samples:
            image = [sample.path.name, *sample.size]
            objects = [item for item in sample.instances if not item.crowd]
            notes["crowds left out"] += len(sample.instances) - len(objects)
            for item in objects:
                rows.append([*image, dataset.names[item.category], *item.box.round(3)])
                notes["masks written as boxes"] += item.mask is not None
                notes["difficult objects written as ordinary ones"] += item.difficult
                notes["objects whose keypoints are left out"] += item.keypoints is not None
            if not objects:
                rows.append(image)
        with (root / (dataset.split + SUFFIX)).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
    return notes


FORMAT = Format("csv", f"{SUFFIX} files", find, image_folder, write)
