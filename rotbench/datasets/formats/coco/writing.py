"""Writing COCO's JSON."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from rotbench.datasets import parsing
from rotbench.datasets.formats.base import image_folder
from rotbench.datasets.formats.coco.reading import OBJECT_KEYS
from rotbench.datasets.records import Dataset, Instance, Notes, Sample
from rotbench.system.files import write_bytes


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
        # msgspec spells numbers ten times as fast. Text is left to `json`, which keeps it ASCII.
        objects = [
            msgspec.json.encode(_object_records(sample, object_ids, document["categories"]))[1:-1]
            for sample in dataset.samples
            if sample.instances
        ]
        path = root / image_folder(dataset, len(datasets) == 1).parent / "annotations.json"
        opening = json.dumps(document, separators=(",", ":")).removesuffix("}").encode()
        write_bytes(path, b'%b,"annotations":[%b]}\n' % (opening, b",".join(objects)))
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


def _as_json(value: Any) -> Any:
    return value if type(value) is int else msgspec.Raw(json.dumps(value, separators=(",", ":")))


def _object_records(
    sample: Sample, ids: Iterator[int], categories: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    boxes = sample.boxes.round(3).tolist()
    return [
        {"id": next(ids), "image_id": _as_json(sample.id)}
        | {"category_id": categories[instance.category]["id"]}
        | _object_record(instance, *box)
        for instance, box in zip(sample.instances, boxes, strict=True)
    ]


def _object_record(
    instance: Instance, left: float, top: float, right: float, bottom: float
) -> dict[str, Any]:
    record = {
        "bbox": [left, top, round(right - left, 3), round(bottom - top, 3)],
        "area": round(float(instance.area), 3),
        "iscrowd": int(instance.crowd),
        "segmentation": instance.mask
        if isinstance(instance.mask, dict)
        else [piece.round(3).ravel().tolist() for piece in instance.mask or []],
        **{key: _as_json(value) for key, value in instance.extra.items() if key not in OBJECT_KEYS},
        "source_id": _as_json(instance.id),
    }
    if instance.difficult:
        record["difficult"] = 1
    if instance.keypoints is not None:
        points = instance.keypoints.round(3).tolist()
        record["keypoints"] = [value for x, y, seen in points for value in (x, y, int(seen))]
        record["num_keypoints"] = sum(seen > 0 for _, _, seen in points)
    return record
