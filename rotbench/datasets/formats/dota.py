"""DOTA's format: a text file an image, with four corners, a class and a flag in each row."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from rotbench.datasets import parsing
from rotbench.datasets.formats.base import Format, Splits, image_folder
from rotbench.datasets.layout import ImageFinder, folded, split_of_folders
from rotbench.datasets.oriented import corners_of
from rotbench.datasets.records import Category, Dataset, Instance, Notes, Sample
from rotbench.errors import RotbenchError, raise_together
from rotbench.geometry import masks
from rotbench.geometry.boxes import bounds
from rotbench.geometry.oriented import box_corners, clockwise
from rotbench.images import is_image, shown_size
from rotbench.system.files import read_lines, write_text

_HEADERS = ("imagesource:", "gsd:", "acquisition dates:")


def find(source: Path, files: list[Path], images: Path | None) -> Splits:
    by_split: dict[str, list[Path]] = defaultdict(list)
    for path in files:
        if path.suffix.lower() == ".txt" and folded(path.parent.name).startswith("labeltxt"):
            folders = (source.name, *path.relative_to(source).parts[:-1])
            by_split[split_of_folders(folders) or "all"].append(path)
    labels = [path for paths in by_split.values() for path in paths]
    return {
        split: partial(_read, source, paths, labels, images) for split, paths in by_split.items()
    }


def _read(source: Path, paths: list[Path], labels: list[Path], images: Path | None) -> Dataset:
    if len(folders := sorted({path.parent for path in paths})) > 1:
        raise RotbenchError(f"{folders[0]} and {folders[1]} are for one split; keep one of them")
    # The classes of every split, so that all of them are numbered alike.
    problems, rows = parsing.Problems(), {}
    for path in labels:
        rows[path] = _rows(path, problems)
    names = sorted({name for own in rows.values() for _, name, _ in own})
    folder = images or folders[0].parent / "images"
    finder, samples = ImageFinder([folder], folder), []
    for path in paths:
        with problems.at(path):
            image = finder(f"{path.stem}.png")
            sample = Sample(path.stem, image, shown_size(image), size_is_annotated=False)
            for number, (corners, name, is_difficult) in enumerate(rows[path], 1):
                item = Instance(number, names.index(name), bounds(corners), masks.area([corners]))
                item.mask, item.difficult = [corners] if item.area else None, is_difficult
                sample.instances.append(item)
            samples.append(sample)
    raise_together(problems)
    categories = [Category(number, name) for number, name in enumerate(names, 1)]
    dataset = Dataset(source, "dota", categories, samples)
    unlabelled = set(filter(is_image, folder.glob("*"))) - {sample.path for sample in samples}
    dataset.notes["images left out for having no label file"] = len(unlabelled)
    return dataset


def _rows(path: Path, problems: parsing.Problems) -> list[tuple[np.ndarray, str, bool]]:
    rows = []
    for line, text in enumerate(read_lines(path), 1):
        if not text or text.lower().startswith(_HEADERS):
            continue
        with problems.at(path, f"line {line}"):
            words = text.split()
            corners = np.reshape(parsing.numbers(words[:8], "corners", 8), (4, 2))
            # The development kit's tiles mark a cut object with a 2.
            has_flag = len(words) > 9 and words[-1] in ("0", "1", "2")
            name = parsing.class_name(" ".join(words[8 : -1 if has_flag else None]))
            rows.append((clockwise(corners), name, has_flag and words[-1] != "0"))
    return rows


def write(datasets: list[Dataset], root: Path) -> Notes:
    notes = Notes()
    for dataset in datasets:
        folder = root / image_folder(dataset, len(datasets) == 1).parent / "labelTxt"
        uses_masks = (dataset.rotated or {}).get("boxes", "auto") in ("auto", "mask")
        for sample in dataset.samples:
            lines = []
            for item in sample.instances:
                corners = corners_of(item) if uses_masks else box_corners(item.box)
                if item.mask is not None:
                    is_same = np.isclose(masks.area([corners]), masks.area(item.mask), 1e-3)
                    notes["masks written as rectangles"] += not is_same
                notes["crowds written as difficult objects"] += item.crowd
                notes["objects whose keypoints DOTA cannot hold"] += item.keypoints is not None
                numbers = " ".join(f"{value:.3f}" for value in clockwise(corners).ravel())
                name = " ".join(dataset.categories[item.category].name.split())
                lines.append(f"{numbers} {name} {int(item.difficult or item.crowd)}\n")
            write_text(folder / f"{sample.path.stem}.txt", "".join(lines))
    return notes


FORMAT = Format("dota", "DOTA labelTxt folder", find, image_folder, write)
