"""make-dataset and occupancy, and their peers."""

import contextlib
import io
import json
import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import rotbench
from rotbench.geometry import random_angle
from rotbench.geometry.rotation import size_of
from rotbench.images import JPEG_QUALITY
from scripts.bench import inputs
from scripts.bench.harness import Comparison, largest_difference

QUALITY = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
OCCUPANCY_ANGLES = range(0, 360, 5)
SECONDS = 5


def quiet_coco(source: Path) -> COCO:
    with contextlib.redirect_stdout(io.StringIO()):
        return COCO(source)


def our_dataset(source: Path):
    load, make = rotbench.load_dataset, rotbench.make_dataset

    def work():
        [written] = make(load(source), tempfile.mkdtemp(dir=source.parent.parent))
        boxes = {item.id: item.box for sample in written.samples for item in sample.instances}
        return {"boxes": boxes, "sizes": [sample.size for sample in written.samples]}

    return work


def albumentations_dataset(source: Path):
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations

    def turn(coco: COCO, out: Path, image: dict) -> list[dict]:
        angle, objects = random_angle(0, image["id"]), coco.imgToAnns[image["id"]]
        transform = albumentations.Affine(rotate=(angle, angle), fit_output=True, p=1)
        masks = {"masks": [coco.annToMask(item) for item in objects]} if objects else {}
        turned = transform(image=cv2.imread(image["file_name"]), **masks)
        cv2.imwrite(str(out / f"{image['id']}.jpg"), turned["image"], QUALITY)
        rles = [coco_mask.encode(np.asfortranarray(mask)) for mask in turned.get("masks", [])]
        return [
            item
            | {"bbox": coco_mask.toBbox(rle).tolist(), "area": int(coco_mask.area(rle))}
            | {"segmentation": rle | {"counts": rle["counts"].decode()}}
            for item, rle in zip(objects, rles, strict=True)
        ]

    def work():
        coco, out = quiet_coco(source), Path(tempfile.mkdtemp(dir=source.parent.parent))
        # Processes, because pycocotools holds the interpreter's lock.
        objects = [
            item
            for part in in_processes(partial(turn, coco, out), coco.dataset["images"])
            for item in part
        ]
        (out / "annotations.json").write_text(json.dumps(coco.dataset | {"annotations": objects}))
        return {"boxes": {o["id"]: np.add(o["bbox"], [0, 0, *o["bbox"][:2]]) for o in objects}}

    return work


def in_processes(function, items: list) -> list:
    global _forked
    _forked = function
    cv2.setNumThreads(0)
    with multiprocessing.get_context("fork").Pool(cv2.getNumberOfCPUs()) as pool:
        return pool.map(_call_forked, items, chunksize=1)


def _call_forked(item):
    return _forked(item)


def pixels_alone(source: Path):
    images = json.loads(source.read_text())["images"]
    cv2.setNumThreads(0)

    def turn(out: Path, image: dict) -> tuple[int, int]:
        rotation = rotbench.Rotation.of(
            random_angle(0, image["id"]), (image["width"], image["height"])
        )
        turned = cv2.warpAffine(cv2.imread(image["file_name"]), rotation.matrix, rotation.size)
        cv2.imwrite(str(out / f"{image['id']}.jpg"), turned, QUALITY)
        return size_of(turned)

    def work():
        with ThreadPoolExecutor(cv2.getNumberOfCPUs()) as pool:
            out = Path(tempfile.mkdtemp(dir=source.parent.parent))
            return {"sizes": list(pool.map(partial(turn, out), images))}

    return work


def median_pixels_apart(ours: dict, peer: dict) -> float:
    if "sizes" in peer:
        return np.abs(np.subtract(ours["sizes"], peer["sizes"])).max()
    return np.median([np.abs(box - peer["boxes"][id_]).max() for id_, box in ours["boxes"].items()])


def make_dataset(data: Path, work: Path) -> Iterator[Comparison]:
    usual = inputs.resized(data, work / "usual", 200, 1)
    ours = partial(our_dataset, usual)
    yield Comparison(
        "make-dataset",
        "200 images of 640 px",
        "Decode, warp and encode alone",
        ours,
        partial(pixels_alone, usual),
        median_pixels_apart,
        must=1.25,
        aim=1.1,
        at_most=True,
        seconds=SECONDS,
    )
    sources = {
        "200 images of 128 px": (small := inputs.resized(data, work / "small", 200, 0.2)),
        "200 images of 640 px": usual,
        "8 of 12 megapixels": inputs.resized(data, work / "large", 8, 6.4),
        "20 with 300 objects": inputs.with_objects(data, work / "crowded", 20, 300),
    }
    for label, source in sources.items():
        yield Comparison(
            "make-dataset",
            label,
            "albumentations",
            ours if source == usual else partial(our_dataset, source),
            partial(albumentations_dataset, source),
            median_pixels_apart,
            tolerance=2,
            command=("make-dataset", source, source.parent.with_suffix(".made")),
            seconds=SECONDS,
            **({"must": 2, "aim": 3} if source == small else {}),
        )


def our_occupancy(source: Path):
    load, measure = rotbench.load_dataset, rotbench.measure_occupancy
    return lambda: measure(load(source), "0:360:5").occupancy[:, 0]


def opencv_occupancy(source: Path):
    def shares(coco: COCO, item: dict) -> list[float]:
        mask = coco.annToMask(item)
        rotations = (rotbench.Rotation.of(angle, mask.shape[::-1]) for angle in OCCUPANCY_ANGLES)
        turned = (
            cv2.warpAffine(mask, r.matrix, r.size, flags=cv2.INTER_NEAREST) for r in rotations
        )
        return [cv2.countNonZero(m) / max(1, np.prod(cv2.boundingRect(m)[2:])) for m in turned]

    def work():
        coco = quiet_coco(source)
        objects = [item for item in coco.anns.values() if not item["iscrowd"]]
        return np.mean(in_processes(partial(shares, coco), objects), axis=0)

    return work


def occupancy(data: Path, work: Path) -> Iterator[Comparison]:
    for images in (5, 50):
        source = inputs.repeated(data, work / f"occupied-{images}", images)
        sides = partial(our_occupancy, source), partial(opencv_occupancy, source)
        command = "occupancy", source, "--out", work / f"occupancy-{images}"
        # Pixels round a small object's box outwards or inwards, so the two never agree exactly.
        yield Comparison(
            "occupancy, 72 angles",
            f"{images} images",
            "OpenCV masks",
            *sides,
            largest_difference,
            0.05,
            command,
            seconds=SECONDS,
        )


GROUPS = {"make-dataset": make_dataset, "occupancy": occupancy}
