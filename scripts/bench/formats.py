"""Each format's reader, oriented scoring and the report, small and large. They have no peer."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import rotbench
from rotbench.geometry.oriented import rectangle_corners
from scripts.bench import inputs
from scripts.bench.harness import Comparison

FORMATS = {"COCO": "coco", "YOLO": "yolo", "VOC": "voc", "DOTA": "dota"}
ANGLES = (10, 20, 30, 40, 50)


def reading(source: Path):
    load = rotbench.load_dataset
    return lambda: len(load(source).samples)


def scoring(source: Path, found: Path, iou: str):
    score = rotbench.score
    return lambda: score(source, found, iou=iou).metrics


def reporting(source: Path, found: Path):
    score = rotbench.score
    return lambda: score(source, found, out=tempfile.mkdtemp(dir=source.parent)).metrics


def yolo_predictions(source: Path) -> Path:
    dataset, folder = rotbench.load_dataset(source), source.with_name("predictions")
    folder.mkdir()
    for sample, found in zip(dataset.samples, inputs.detections(dataset), strict=True):
        starts, ends = (
            (found[:, :2] / sample.size).clip(0, 1),
            (found[:, 2:4] / sample.size).clip(0, 1),
        )
        rows = np.column_stack([found[:, 5], (starts + ends) / 2, ends - starts, found[:, 4]])
        np.savetxt(folder / f"{sample.path.stem}.txt", rows, "%g")
    return folder


def with_corners(found: Path) -> Path:
    records, path = json.loads(found.read_text()), found.with_name("oriented.json")
    starts, sides = np.hsplit(np.array([record["bbox"] for record in records]), 2)
    tilts = np.random.default_rng(0).normal(0, 10, len(records))
    corners = rectangle_corners(starts + sides / 2, sides, tilts).round(3).tolist()
    path.write_text(json.dumps([r | {"corners": c} for r, c in zip(records, corners, strict=True)]))
    return path


def features(photos: int, data: Path, work: Path) -> Iterator[Comparison]:
    source = inputs.resized(data, work / "source", photos, 0.2)
    row = partial(
        Comparison, input=f"{photos * len(ANGLES):,} images", against="", peer=None, seconds=3
    )
    for name, format in FORMATS.items():
        rotbench.make_dataset(source, work / format, ANGLES, format=format)
        yield row(f"Reading {name}", ours=partial(reading, work / format))
    coco, found = work / "coco", inputs.results_file(work / "coco" / "annotations.json")
    scored = {
        "Scoring YOLO predictions": (work / "yolo", yolo_predictions(work / "yolo"), "box"),
        "Scoring oriented boxes": (coco, with_corners(found), "oriented"),
    }
    for name, (*files, iou) in scored.items():
        yield row(name, ours=partial(scoring, *files, iou), command=("score", *files, "--iou", iou))
    command = "score", coco, found, "--out", work / "report"
    yield row("Scoring with a report", ours=partial(reporting, coco, found), command=command)


GROUPS = {"small": partial(features, 4), "large": partial(features, 200)}
