"""`make-dataset`: write a rotated copy of a dataset."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from rotbench.datasets.layout import folded
from rotbench.datasets.load import FORMATS
from rotbench.datasets.manifest import CONTACT_SHEET, write_manifest
from rotbench.datasets.photos import photo_marks
from rotbench.datasets.records import Dataset, Notes, Sample
from rotbench.datasets.rotated import NO_MASK, rotate_sample
from rotbench.drawing import draw_boxes, fitted, tile
from rotbench.geometry import AngleSet, Rotation
from rotbench.geometry.rotation import size_of
from rotbench.images import JPEG_SUFFIXES, write_image
from rotbench.system.allocator import collector_paused
from rotbench.system.output import output_folder
from rotbench.system.processes import barrier, is_leader, my_share, progress
from rotbench.system.threads import in_background

_SHEET_IMAGES = 12
_SHEET_CELL = 360


@dataclass(frozen=True)
class _Job:
    """One source image, and for each of its angles the new id and the path below the output."""

    sample: Sample
    copies: list[tuple[Rotation, int, Path]]


def make_dataset(
    datasets: Dataset | Sequence[Dataset],
    out: Path | str,
    angles: AngleSet | str = "random",
    *,
    boxes: str = "auto",
    canvas: str = "expand",
    format: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> list[Dataset]:
    """Write one or several splits at these angles, and return what was written."""
    splits = [datasets] if isinstance(datasets, Dataset) else list(datasets)
    angles = AngleSet.parse(angles) if isinstance(angles, str) else angles
    out, format = Path(out), format or splits[0].format
    workers = workers or cv2.getNumberOfCPUs()
    for split in splits:
        split.check_images()
    settings = {"angles": list(angles.fixed) or "random", "seed": angles.seed}
    settings |= {"canvas": canvas, "boxes": boxes, "format": format}
    plans = _plan(splits, angles, canvas, format)
    identity = settings | {"dataset": [split.identity() for split in splits]}
    sources = {path for split in splits for path in split.inputs()}

    with output_folder(out, "make-dataset", identity, sources, overwrite=overwrite) as output:
        jobs = my_share([job for plan in plans for job in plan])
        sheet = _ContactSheet(plans[0], output.staging)
        draw = partial(_write_images, root=output.staging, sheet=sheet)
        # The workers spend their time outside Python, so the labels are done here meanwhile.
        with in_background(draw, jobs, workers) as drawn:
            with collector_paused():
                results = [
                    _labelled(
                        replace(split, source=out, format=format, rotated=settings), plan, boxes
                    )
                    for split, plan in zip(splits, plans, strict=True)
                ]
                if is_leader():
                    _write_labels(results, output.staging, settings)
            deque(progress(drawn, len(jobs), "make-dataset"), maxlen=0)
        barrier()
        if is_leader():
            sheet.write(results[0])
    for result in results:
        for sample in result.samples:
            sample.path = out / sample.path
    return results


def _plan(splits: list[Dataset], angles: AngleSet, canvas: str, format: str) -> list[list[_Job]]:
    ids, taken, plans = count(1), set[str](), []
    for split in splits:
        folder = FORMATS[format].image_folder(split, len(splits) == 1)
        plans.append([_Job(sample, []) for sample in split.samples])
        for job in plans[-1]:
            sample = job.sample
            suffix = ".jpg" if sample.path.suffix.lower() in JPEG_SUFFIXES else ".png"
            for angle in angles.of(sample.id):
                id_, stem = next(ids), sample.path.stem[:120].strip(". ") or "image"
                if len(angles.fixed) > 1:
                    stem += f"_{angle:g}"
                while folded(stem) in taken:
                    stem += f"-{id_}"
                taken.add(folded(stem))
                rotation = Rotation.of(angle, sample.size, canvas)
                job.copies.append((rotation, id_, folder / (stem + suffix)))
    return plans


def _labelled(split: Dataset, jobs: list[_Job], boxes: str) -> Dataset:
    source_marks = photo_marks(split)
    split = replace(split, samples=[], notes=split.notes.copy())
    for job, marks in zip(jobs, source_marks, strict=True):
        for rotation, id_, path in job.copies:
            split.samples.append(sample := rotate_sample(job.sample, rotation, boxes, split.notes))
            sample.id, sample.path, sample.source_marks = id_, path, tuple(sorted(marks))
    return split


def _write_labels(results: list[Dataset], root: Path, settings: dict[str, Any]) -> None:
    results[0].notes.update(FORMATS[settings["format"]].write(results, root))
    notes = sum((result.notes for result in results), Notes())
    summary = {"objects_without_mask": notes[NO_MASK], "notes": dict(notes)}
    write_manifest(root, results, settings | summary)


def _write_images(job: _Job, root: Path, sheet: "_ContactSheet") -> None:
    pixels = None
    for rotation, _, path in job.copies:
        if not (target := root / path).exists():
            pixels = job.sample.read() if pixels is None else pixels
            write_image(target, turned := rotation.image(pixels))
            sheet.offer(path, turned)


class _ContactSheet:
    """Evenly spaced images with their boxes, kept as they pass so that none is decoded again."""

    def __init__(self, jobs: list[_Job], root: Path) -> None:
        jobs = [job for job in jobs if job.sample.instances] or jobs
        copies = [(job.sample, rotation, path) for job in jobs for rotation, _, path in job.copies]
        picks = np.linspace(0, len(copies) - 1, _SHEET_IMAGES).round().astype(int)
        self._shown = {copies[index][2]: copies[index][:2] for index in picks}
        self._thumbnails: dict[Path, np.ndarray] = {}
        self._root = root

    def offer(self, path: Path, image: np.ndarray) -> None:
        if path in self._shown:
            self._thumbnails[path] = fitted(image, _SHEET_CELL)

    def write(self, dataset: Dataset) -> None:
        pictures = []
        for sample in (sample for sample in dataset.samples if sample.path in self._shown):
            if sample.path not in self._thumbnails:
                source, rotation = self._shown[sample.path]
                self.offer(sample.path, rotation.image(source.read()))
            picture = self._thumbnails[sample.path]
            boxes = sample.boxes * np.tile(np.divide(size_of(picture), sample.size), 2)
            names = [dataset.categories[instance.category].name for instance in sample.instances]
            pictures.append(draw_boxes(picture, boxes, names))
        write_image(self._root / CONTACT_SHEET, tile(pictures, 4, _SHEET_CELL))
