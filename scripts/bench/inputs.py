"""Datasets of other sizes, made from the COCO images at hand."""

import json
from itertools import cycle, groupby, islice
from operator import itemgetter
from pathlib import Path

import cv2
import numpy as np

from rotbench import Dataset, load_dataset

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


def detections(dataset: Dataset, seed: int = 0) -> np.ndarray:
    """100 for each image: its own objects, moved about, a third of them with the wrong class.

    They are (images, 100, 6): `xyxy`, score and the category's index. An image with no objects
    borrows another's.
    """
    random, shape = np.random.default_rng(seed), (len(dataset.samples), 100)
    objects = [item for sample in dataset.samples for item in sample.instances]
    counts = np.array([[len(sample.instances)] for sample in dataset.samples])
    picks = counts.cumsum(axis=0) - 1 - (random.random(shape) * counts).astype(int)
    boxes = np.array([item.box for item in objects])[picks]
    sides = np.tile(boxes[..., 2:] - boxes[..., :2], 2)
    boxes[..., 2:] = sides[..., 2:]
    boxes = np.abs(boxes + random.normal(0, 0.15, boxes.shape) * sides)
    boxes[..., 2:] += boxes[..., :2]
    classes = np.array([item.category for item in objects])[picks]
    wrong = random.integers(len(dataset.categories), size=shape)
    classes = np.where(random.random(shape) < 2 / 3, classes, wrong)
    return np.dstack([boxes, random.random(shape), classes])


def results_file(source: Path, rounded: bool = True) -> Path:
    """`detections` as COCO results: rounded, or with every digit of a float32 as some tools do."""
    dataset = load_dataset(source)
    found = detections(dataset)
    found[..., 2:4] -= found[..., :2]
    if rounded:
        found[..., :4], found[..., 4] = found[..., :4].round(2), found[..., 4].round(5)
    else:
        found = found.astype(np.float32)
    ids = [category.id for category in dataset.categories]
    results = [
        {"image_id": sample.id, "category_id": ids[int(label)], "bbox": box, "score": score}
        for sample, rows in zip(dataset.samples, found, strict=True)
        for *box, score, label in rows.tolist()
    ]
    return _write(source.with_name("rounded.json" if rounded else "unrounded.json"), results)


def boxes_file(dataset: Dataset, path: Path) -> Path:
    """The least that a COCO evaluator needs of these labels."""
    objects = [
        {"image_id": sample.id, "category_id": dataset.categories[item.category].id}
        | {"bbox": [*item.box[:2], *item.box[2:] - item.box[:2]]}
        | {"area": item.area, "iscrowd": int(item.crowd)}
        for sample in dataset.samples
        for item in sample.instances
    ]
    document = {
        "images": [{"id": sample.id} for sample in dataset.samples],
        "categories": [{"id": c.id, "name": c.name} for c in dataset.categories],
        "annotations": [item | {"id": id_} for id_, item in enumerate(objects, 1)],
    }
    return _write(path, document)
