"""Datasets of other sizes, made from the COCO images at hand."""

import json
from itertools import cycle, groupby, islice
from operator import itemgetter
from pathlib import Path

import cv2
import numpy as np

from rotbench import load_dataset

_image_id = itemgetter("image_id")


def _document(data: Path, images: int) -> dict:
    dataset = load_dataset(data / "coco", limit=images)
    document = json.loads(dataset.source.read_text())
    paths = {sample.id: sample.path.resolve() for sample in dataset.samples}
    document["images"] = [
        i | {"file_name": str(paths[i["id"]])} for i in document["images"] if i["id"] in paths
    ]
    document["annotations"] = [a for a in document["annotations"] if a["image_id"] in paths]
    return document


def _write(path: Path, document: object) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def resized(data: Path, folder: Path, images: int, scale: float) -> Path:
    """The first images, with their polygons, at another size."""
    document = _document(data, images)
    if scale != 1:
        folder.mkdir(parents=True)
        for image in document["images"]:
            pixels = cv2.resize(cv2.imread(image["file_name"]), None, fx=scale, fy=scale)
            image |= {
                "file_name": str(folder / f"{image['id']}.jpg"),
                "width": pixels.shape[1],
                "height": pixels.shape[0],
            }
            cv2.imwrite(image["file_name"], pixels)
        document["annotations"] = [
            item
            | {"bbox": np.multiply(item["bbox"], scale).tolist()}
            | {
                "segmentation": [
                    np.multiply(piece, scale).tolist() for piece in item["segmentation"]
                ]
            }
            for item in document["annotations"]
            if not item["iscrowd"]
        ]
    return _write(folder / "annotations.json", document)


def with_objects(data: Path, folder: Path, images: int, objects: int) -> Path:
    """The first images, each with so many objects, by repeating its own."""
    document = _document(data, images)
    by_image = groupby(sorted(document["annotations"], key=_image_id), _image_id)
    chosen = [item for _, own in by_image for item in islice(cycle(own), objects)]
    document["annotations"] = [item | {"id": id_} for id_, item in enumerate(chosen, 1)]
    return _write(folder / "annotations.json", document)


def one_photo(data: Path, folder: Path) -> Path:
    """The first image of 640 x 480."""
    document = _document(data, 200)
    photo = next(i for i in document["images"] if (i["width"], i["height"]) == (640, 480))
    objects = [item for item in document["annotations"] if item["image_id"] == photo["id"]]
    return _write(folder / "photo.json", document | {"images": [photo], "annotations": objects})


def repeated(data: Path, folder: Path, images: int) -> Path:
    """So many images, by repeating up to 200 under new ids."""
    document = _document(data, min(images, 200))
    originals, objects = document["images"], {}
    for item in document["annotations"]:
        objects.setdefault(item["image_id"], []).append(item)
    document["images"], document["annotations"] = [], []
    for id_ in range(1, images + 1):
        original = originals[id_ % len(originals)]
        document["images"].append(original | {"id": id_})
        for item in objects.get(original["id"], []):
            document["annotations"].append(
                item | {"id": len(document["annotations"]) + 1, "image_id": id_}
            )
    return _write(folder / "annotations.json", document)


def detections_for(source: Path) -> Path:
    """100 an image: its own objects, moved about, a third of them with the wrong class."""
    dataset, random, results = load_dataset(source), np.random.default_rng(0), []
    for sample in (sample for sample in dataset.samples if sample.instances):
        for item in random.choice(sample.instances, 100):
            sides = item.box[2:] - item.box[:2]
            box = np.abs(
                np.append(item.box[:2], sides) + random.normal(0, 0.15, 4) * np.tile(sides, 2)
            )
            category = (
                item.category
                if random.random() < 2 / 3
                else random.integers(len(dataset.categories))
            )
            results.append(
                {"image_id": sample.id, "category_id": dataset.categories[category].id}
                | {"bbox": box.round(2).tolist(), "score": round(random.random(), 5)}
            )
    return _write(source.with_name("detections.json"), results)
