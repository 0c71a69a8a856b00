"""COCO's JSON format."""

from collections import Counter
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from rotbench.datasets import parsing
from rotbench.datasets.layout import ImageFinder, split_in, split_of_folders
from rotbench.datasets.records import Category, Dataset, Instance, Notes, Sample, Splits
from rotbench.errors import RotbenchError, raise_together, some
from rotbench.geometry import Rotation, Size, box_areas, masks
from rotbench.geometry.boxes import bounds, outline
from rotbench.images import shown_size
from rotbench.system.files import opening_of, read_json, write_json

_SECTIONS = ("images", "annotations", "categories")
_IMAGE_KEYS = {"id", "file_name", "width", "height"}
_OBJECT_KEYS = {"id", "image_id", "category_id", "bbox", "area", "segmentation", "iscrowd"}
_OBJECT_KEYS |= {"keypoints", "num_keypoints", "difficult"}
_OTHER_TASKS = ("captions_", "image_info_", "panoptic_", "stuff_", "person_keypoints_")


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
    document = read_json(path, object_hook=_pack_polygons)
    if isinstance(document, list):
        raise RotbenchError(f"{path}: a list, like a results file; expected a COCO dataset")
    for section in ("images", "categories"):
        if not isinstance(document, dict) or not isinstance(document.get(section), list):
            raise RotbenchError(f"{path}: not a COCO dataset: it has no list of {section}")
    if not isinstance(document.get("annotations"), list):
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
        with problems.at(path, f"images[{position}]"):
            sample = _sample(record, finder)
            if samples.setdefault(parsing.id_key(sample.id), sample) is not sample:
                raise RotbenchError(f"the id {sample.id} is used twice")
    raise_together(problems)

    indices = {key: index for index, key in enumerate(categories)}
    for position, record in enumerate(document["annotations"]):
        try:
            sample = _referenced(samples, record, "image_id")
            index = _referenced(indices, record, "category_id")
            sample.instances.append(_instance(record, position, index, sample.size, notes))
        except parsing.FAULTS as error:
            label = f" (id {record['id']})" if isinstance(record, dict) and "id" in record else ""
            problems.add(error, path, f"annotations[{position}]{label}")
    raise_together(problems)
    return Dataset(
        path, "coco", list(categories.values()), list(samples.values()), extra=extra, notes=notes
    )


def _pack_polygons(record: dict[str, Any]) -> dict[str, Any]:
    """Turn polygons into arrays while parsing: as lists they take four times the memory."""
    pieces = record.get("segmentation")
    if isinstance(pieces, list) and pieces and "image_id" in record:
        try:
            pieces = pieces if isinstance(pieces[0], list) else [pieces]
            record["segmentation"] = [np.array(piece, float).ravel() for piece in pieces]
        except (TypeError, ValueError, OverflowError):
            record["segmentation"] = [np.array([np.nan])]
    return record


def _extra(record: dict[str, Any], known: set[str]) -> dict[str, Any]:
    if known.issuperset(record):
        return {}
    extra = {key: value for key, value in record.items() if key not in known}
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
    mask = _mask(record.get("segmentation"), size, notes)
    if mask is not None and not record.get("bbox"):
        box = bounds(masks.boundary_points(mask))
    else:
        x, y, width, height = parsing.numbers(record["bbox"], "bbox", 4)
        box = parsing.box(x, y, x + width, y + height)
    area = parsing.number(record.get("area") or 0, "area")
    if area <= 0:
        area = float(box_areas(box)) if mask is None else masks.area(mask)
    keypoints = None
    if points := record.get("keypoints"):
        keypoints = np.reshape(parsing.numbers(points, "keypoints", len(points) // 3 * 3), (-1, 3))
    attributes = record.get("attributes")
    if isinstance(attributes, dict) and attributes.get("rotation") and mask is None:
        # CVAT stores a turned rectangle as the upright one and its clockwise angle.
        mask = [_turned_rectangle(box, parsing.number(attributes["rotation"], "rotation"))]
        box, attributes["rotation"] = bounds(mask[0]), 0.0
    return Instance(
        record.get("id", position + 1),
        category,
        box,
        area,
        mask,
        crowd=parsing.flag(record.get("iscrowd"), "iscrowd"),
        difficult=parsing.flag(record.get("difficult"), "difficult"),
        keypoints=keypoints,
        extra=_extra(record, _OBJECT_KEYS),
    )


def _turned_rectangle(box: np.ndarray, clockwise: float) -> np.ndarray:
    centre = tuple((box[:2] + box[2:]) / 2)
    return Rotation(-clockwise, (1, 1), (1, 1), centre, centre).points(outline(box, "corners"))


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


def image_folder(dataset: Dataset, is_alone: bool) -> Path:
    return Path("" if is_alone else dataset.split, "images")


def write(datasets: list[Dataset], root: Path) -> Notes:
    object_ids = count(1)
    for dataset in datasets:
        document = {
            "info": {},
            "licenses": [],
            **dataset.extra,
            "categories": [
                {"id": id_, "name": category.name, **category.extra}
                for id_, category in zip(_category_ids(dataset), dataset.categories, strict=True)
            ],
            "images": [_image_record(sample) for sample in dataset.samples],
        }
        document["annotations"] = [
            _object_record(instance, next(object_ids), sample.id, document["categories"])
            for sample in dataset.samples
            for instance in sample.instances
        ]
        folder = image_folder(dataset, len(datasets) == 1).parent
        write_json(root / folder / "annotations.json", document)
    return Counter()


def _category_ids(dataset: Dataset) -> list[int]:
    """The source's ids if they are whole numbers, which is all that COCO's tools take."""
    keys = [parsing.id_key(category.id) for category in dataset.categories]
    if all(key.isdecimal() for key in keys) and len(set(map(int, keys))) == len(keys):
        return list(map(int, keys))
    return list(range(1, len(keys) + 1))


def _image_record(sample: Sample) -> dict[str, Any]:
    width, height = sample.size
    record: dict[str, Any] = {"id": sample.id, "file_name": sample.path.name}
    record |= {"width": width, "height": height}
    record |= {key: value for key, value in sample.extra.items() if key not in record}
    if sample.angle is not None:
        record |= {"angle": sample.angle, "source_id": sample.source_id}
    return record


def _object_record(
    instance: Instance, id_: int, image_id: int | str, categories: list[dict[str, Any]]
) -> dict[str, Any]:
    left, top, right, bottom = instance.box.round(3).tolist()
    record = {
        "id": id_,
        "image_id": image_id,
        "category_id": categories[instance.category]["id"],
        "bbox": [left, top, round(right - left, 3), round(bottom - top, 3)],
        "area": round(instance.area, 3),
        "iscrowd": int(instance.crowd),
        "segmentation": instance.mask
        if isinstance(instance.mask, dict)
        else [piece.round(3).ravel().tolist() for piece in instance.mask or []],
        **{key: value for key, value in instance.extra.items() if key not in _OBJECT_KEYS},
        "source_id": instance.id,
    }
    if instance.difficult:
        record["difficult"] = 1
    if instance.keypoints is not None:
        points = instance.keypoints.round(3).tolist()
        record["keypoints"] = [value for x, y, seen in points for value in (x, y, int(seen))]
        record["num_keypoints"] = sum(seen > 0 for _, _, seen in points)
    return record
