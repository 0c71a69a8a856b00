"""Finding and reading COCO's JSON files."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rotbench.datasets import parsing
from rotbench.datasets.formats.base import Splits
from rotbench.datasets.layout import ImageFinder, split_in, split_of_folders
from rotbench.datasets.records import Category, Dataset, Instance, Notes, Sample
from rotbench.errors import RotbenchError, raise_together, some
from rotbench.geometry import Size, box_areas, masks
from rotbench.geometry.boxes import bounds
from rotbench.images import shown_size
from rotbench.system.files import MAX_JSON_BYTES, opening_of, read_bytes, read_json

BULK_BYTES = 2**19
"""A smaller file is read record by record."""
_REPAYS_NUMBA = 20
"""A file of so many times that size is worth the wait for numba's import."""

_SECTIONS = ("images", "annotations", "categories")
_CONTAINERS = {dict, list}
_IMAGE_KEYS = {"id", "file_name", "width", "height"}
OBJECT_KEYS = {"id", "image_id", "category_id", "bbox", "area", "segmentation", "iscrowd"}
OBJECT_KEYS |= {"keypoints", "num_keypoints", "difficult"}
_OTHER_TASKS = ("captions_", "image_info_", "panoptic_", "stuff_", "person_keypoints_")
_TURNED = "boxes of five numbers, read as centre, size and degrees clockwise"


def find(source: Path, files: list[Path], images: Path | None) -> Splits:
    found = [path for path in files if path.suffix.lower() == ".json"]
    if source.is_file():
        folder = source.resolve().parent
        root = folder.parent if folder.name.lower() == "annotations" else folder
        split = split_in(source.stem) or split_in(folder.name)
        return {split or "all": partial(_read, found, root, split, images)} if found else {}
    found = list(filter(_may_be_dataset, found))
    groups: dict[str, list[Path]] = {}
    for path in [path for path in found if not path.name.startswith(_OTHER_TASKS)] or found:
        split = split_of_folders([*path.relative_to(source).parts[:-1], path.stem])
        groups.setdefault(split or ("all" if len(found) == 1 else path.stem), []).append(path)
    return {
        name: partial(_read, paths, source, split_in(name), images)
        for name, paths in groups.items()
    }


def _may_be_dataset(path: Path) -> bool:
    """Tell annotations from other JSON without parsing half a gigabyte."""
    start = opening_of(path)
    is_named_so = "annotations" in path.name.lower() or path.name.startswith("instances")
    return is_named_so or b'"file_name"' in start or b'"iscrowd"' in start


def _read(paths: list[Path], root: Path, split: str | None, images: Path | None) -> Dataset:
    if len(paths) > 1:
        raise RotbenchError(f"several annotation files fit; name one as the source: {some(paths)}")
    [path] = paths
    in_bulk = _read_in_bulk(path)
    document = in_bulk or read_json(path, object_hook=_pack_polygons)
    if isinstance(document, list):
        raise RotbenchError(f"{path}: a list, like a results file; expected a COCO dataset")
    for section in ("images", "categories"):
        if not isinstance(document, dict) or not isinstance(document.get(section), list):
            raise RotbenchError(f"{path}: not a COCO dataset: it has no list of {section}")
    if not (in_bulk or isinstance(document.get("annotations"), list)):
        raise RotbenchError(f"{path}: has no list of annotations")
    subset = path.stem.rpartition("_")[2]
    folders = [root / subset, root / "images" / subset, path.parent / "images", path.parent]
    finder = (
        ImageFinder([images], images)
        if images
        else ImageFinder([*folders, root / "images", root], root, split)
    )
    problems, notes = parsing.Problems(), Notes()
    extra = {key: value for key, value in document.items() if key not in _SECTIONS}
    with problems.at(path):
        parsing.check_nesting(extra)

    categories: dict[str, Category] = {}
    for position, record in enumerate(document["categories"]):
        with problems.at(path, f"categories[{position}]"):
            name = parsing.class_name(record["name"])
            category = Category(record["id"], name, _extra(record, {"id", "name"}))
            if categories.setdefault(parsing.id_key(category.id), category).name != category.name:
                raise RotbenchError(f"the id {category.id} has two names")
    samples: dict[str, Sample] = {}
    for position, record in enumerate(document["images"]):
        try:
            sample = _sample(record, finder)
            if samples.setdefault(parsing.id_key(sample.id), sample) is not sample:
                raise RotbenchError(f"the id {sample.id} is used twice")
        except parsing.FAULTS as error:
            problems.add(error, path, f"images[{position}]")
    raise_together(problems)
    places = finder.without_stand_ins([sample.path for sample in samples.values()])
    for sample, place in zip(samples.values(), places, strict=True):
        sample.path = place

    indices = {key: index for index, key in enumerate(categories)}
    records = document["annotations"]
    for position, record in records.add_plain(samples, indices) if in_bulk else enumerate(records):
        try:
            record = _pack_polygons(record) if in_bulk else record
            sample = _referenced(samples, record, "image_id")
            index = _referenced(indices, record, "category_id")
            sample.instances.append(_instance(record, position, index, sample.size, notes))
        except parsing.FAULTS as error:
            label = f" (id {record['id']})" if isinstance(record, dict) and "id" in record else ""
            problems.add(error, path, f"annotations[{position}]{label}")
    raise_together(problems)
    if notes[_TURNED]:
        _check_degrees(path, document["annotations"])
    return Dataset(
        path, "coco", list(categories.values()), list(samples.values()), extra=extra, notes=notes
    )


def _read_in_bulk(path: Path) -> dict[str, Any] | None:
    if path.stat().st_size < BULK_BYTES * (1 if "numba" in sys.modules else _REPAYS_NUMBA):
        return None
    from rotbench.datasets.formats.coco.bulk import read_document

    return read_document(read_bytes(path, MAX_JSON_BYTES))


def _check_degrees(path: Path, records: list[dict[str, Any]]) -> None:
    """Five numbers are CEPDOF's way. detectron2 turns the other way, and others use radians."""
    turned = [record for record in records if len(record.get("bbox") or ()) == 5]
    largest = max(abs(float(record["bbox"][4])) for record in turned)
    if largest <= 2 * np.pi or any("bbox_mode" in record for record in turned):
        raise RotbenchError(
            f"{path}: bbox: its fifth number does not look like degrees clockwise; "
            f"give the four corners as a segmentation"
        )


def _pack_polygons(record: dict[str, Any]) -> dict[str, Any]:
    """Turn polygons into arrays while parsing: as lists they take four times the memory."""
    pieces = record.get("segmentation")
    if isinstance(pieces, list) and pieces and "image_id" in record:
        try:
            pieces = pieces if isinstance(pieces[0], list) else [pieces]
            record["segmentation"] = [np.array(piece, float).ravel() for piece in pieces]
        except TypeError, ValueError, OverflowError:
            record["segmentation"] = [np.array([np.nan])]
    return record


def _extra(record: dict[str, Any], known: set[str]) -> dict[str, Any]:
    if known.issuperset(record):
        return {}
    extra = {key: value for key, value in record.items() if key not in known}
    if not _CONTAINERS.isdisjoint(map(type, extra.values())):
        parsing.check_nesting(extra)
    return extra


def _referenced(targets: dict[str, Any], record: dict[str, Any], key: str) -> Any:
    if (target := targets.get(parsing.id_key(record[key]))) is None:
        raise RotbenchError(f"its {key} {record[key]!r} is not in the file")
    return target


def _sample(record: dict[str, Any], finder: ImageFinder) -> Sample:
    path = finder(record["file_name"])
    size = parsing.image_size(record.get("width"), record.get("height"))
    extra = _extra(record, _IMAGE_KEYS)
    return Sample(record["id"], path, size or shown_size(path), [], extra, size is not None)


def _instance(
    record: dict[str, Any], position: int, category: int, size: Size, notes: Notes
) -> Instance:
    box, mask = _shape(record, size, notes)
    area = parsing.number(record.get("area") or 0, "area")
    if area <= 0:
        area = float(box_areas(box)) if mask is None else masks.area(mask)
    keypoints = None
    if points := record.get("keypoints"):
        keypoints = np.reshape(parsing.numbers(points, "keypoints", len(points) // 3 * 3), (-1, 3))
    return Instance(
        record.get("id", position + 1),
        category,
        box,
        area,
        mask,
        crowd=_is_crowd(record, notes),
        difficult=parsing.flag(record.get("difficult"), "difficult"),
        keypoints=keypoints,
        extra=_extra(record, OBJECT_KEYS),
    )


def _shape(
    record: dict[str, Any], size: Size, notes: Notes
) -> tuple[np.ndarray, masks.Mask | None]:
    """An object's box and mask. A turned rectangle becomes a polygon."""
    mask, stated = _mask(record.get("segmentation"), size, notes), record.get("bbox")
    if mask is not None and not stated:
        return bounds(masks.boundary_points(mask)), mask
    if isinstance(stated, list) and len(stated) == 5:
        notes[_TURNED] += 1
        *sides, clockwise = parsing.numbers(stated, "bbox", 5)
        corners = parsing.turned_rectangle(parsing.centred_box(*sides), clockwise)
        return bounds(corners), [corners]
    x, y, width, height = parsing.numbers(record["bbox"], "bbox", 4)
    box, attributes = parsing.box(x, y, x + width, y + height), record.get("attributes")
    if isinstance(attributes, dict) and attributes.get("rotation") and mask is None:
        # CVAT stores a turned rectangle as the upright one and its clockwise angle.
        corners = parsing.turned_rectangle(box, parsing.number(attributes["rotation"], "rotation"))
        attributes["rotation"] = 0.0
        return bounds(corners), [corners]
    return box, mask


def _is_crowd(record: dict[str, Any], notes: Notes) -> bool:
    if not parsing.flag(record.get("iscrowd"), "iscrowd"):
        return False
    # CVAT sets the flag on every mask, to mean no more than that it is stored as RLE.
    attributes = record.get("attributes")
    if isinstance(attributes, dict) and isinstance(record.get("segmentation"), dict):
        if attributes.get("is_crowd") or attributes.get("iscrowd"):
            return True
        notes["masks that CVAT marked as crowds, read as objects"] += 1
        return False
    return True


def _mask(segmentation: Any, size: Size, notes: Notes) -> masks.Mask | None:
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        rle = {"size": [size[1], size[0]], "counts": segmentation["counts"]}
        runs = masks.runs(rle)
        stated = parsing.numbers(segmentation["size"], "segmentation size", 2)
        if stated != rle["size"] or runs.sum() != size[0] * size[1] or runs.min() < 0:
            raise RotbenchError(f"its RLE mask does not fill the {size[0]} x {size[1]} image")
        return rle if runs[1::2].any() else None
    pieces = []
    for piece in segmentation:
        # The sum of squares is the quickest way to find a NaN or a huge number.
        if not (isinstance(piece, np.ndarray) and piece.dot(piece) < parsing.MAX_MAGNITUDE**2):
            raise RotbenchError("segmentation: expected polygons of finite numbers, or an RLE mask")
        if len(piece) % 2 or len(piece) < 6:
            notes["polygons left out for having under three whole points"] += 1
        else:
            pieces.append(piece.reshape(-1, 2))
    return pieces if masks.area(pieces) > 0 else None
