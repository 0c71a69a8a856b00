"""`make-dataset`: write a rotated copy of a dataset."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from rotbench.datasets import arguments
from rotbench.datasets.contact_sheet import ContactSheet
from rotbench.datasets.formats import FORMATS, known_formats
from rotbench.datasets.layout import folded
from rotbench.datasets.load import split_names
from rotbench.datasets.manifest import MANIFEST, write_manifest
from rotbench.datasets.oriented import has_oriented_labels
from rotbench.datasets.photos import photo_marks
from rotbench.datasets.records import Dataset, Notes, Sample
from rotbench.datasets.rotated import NO_MASK, rotate_sample
from rotbench.errors import RotbenchError
from rotbench.geometry import AngleSet, Rotation
from rotbench.images import check_size, copy_suffix, read_at_depth, write_image
from rotbench.jobs.settings import MakeDatasetSettings
from rotbench.jobs.sources import open_source
from rotbench.system.allocator import collector_paused
from rotbench.system.files import file_stamp, fingerprint, read_json, walk, write_json
from rotbench.system.output import Output, is_finished, output_folder
from rotbench.system.processes import barrier, is_leader, my_share, progress
from rotbench.system.threads import in_background


@dataclass(frozen=True)
class _Job:
    """One source image, and for each of its angles the new id and the path below the output."""

    sample: Sample
    copies: list[tuple[Rotation, int, Path]]


def make_dataset(
    datasets: Dataset | Path | str | Sequence[Dataset],
    out: Path | str,
    angles: AngleSet | str | Iterable[float] | None = None,
    **options: Any,
) -> list[Dataset]:
    """Write a source's default split, or the given splits, rotated; and return what was written.

    `angles` are degrees counter-clockwise, or text as for `--angles`; by default each image gets a
    random one. The options are the fields of `MakeDatasetSettings`.
    """
    given = MakeDatasetSettings.of("make-dataset", angles=angles, **options)
    out, angles, canvas, boxes = (
        arguments.path(out, "out"),
        given.angle_set,
        given.canvas,
        given.boxes,
    )
    if given.format:
        arguments.choice(given.format, known_formats(), "format")
    splits = _open_splits(datasets, given)
    format, workers = given.format or splits[0].format, given.workers or cv2.getNumberOfCPUs()
    settings = {"angles": list(angles.fixed) or "random", "seed": angles.seed}
    settings |= {"canvas": canvas, "boxes": boxes, "format": format}
    if any(map(has_oriented_labels, splits)) and boxes in ("auto", "mask") and format != "voc":
        settings["oriented"] = True
    for split in splits:
        split.check_images()
    plans = _plan(splits, angles, canvas, format)
    all_jobs = [job for plan in plans for job in plan]
    stamps = [list(file_stamp(job.sample.path)) for job in all_jobs]
    identity = settings | {"splits": [split.split for split in splits]}
    identity |= {"labels": [_label_hash(split) for split in splits], "images": fingerprint(stamps)}
    sources = {path for split in splits for path in split.inputs()}

    @collector_paused()
    def label() -> list[Dataset]:
        return [
            _labelled(replace(split, source=out, format=format, rotated=settings), plan, boxes)
            for split, plan in zip(splits, plans, strict=True)
        ]

    if is_finished(out, identity):
        results = label()
        counted = sum((result.notes for result in results), Notes())
        results[0].notes += Notes(read_json(out / MANIFEST)["notes"]) - counted
        return _placed(results, out)
    with output_folder(
        out, "make-dataset", identity, sources, overwrite=given.overwrite, rechecked=["images"]
    ) as output:
        _discard_stale(all_jobs, stamps, output)
        sheet = ContactSheet(_copies(plans[0]), output.staging)
        # Its pictures come first, so that the sheet too is drawn while the workers are busy.
        jobs = sorted(my_share(all_jobs), key=lambda job: not sheet.shows(job.sample))
        done = {path.relative_to(output.staging) for path in walk(output.staging)}
        draw = partial(_write_images, root=output.staging, done=done, sheet=sheet)
        # The workers spend their time outside Python, so the labels are done here meanwhile.
        with in_background(draw, jobs, workers) as drawn:
            results, finished = label(), progress(drawn, len(jobs), "make-dataset")
            if is_leader():
                _write_labels(results, output.staging, settings)
                deque(islice(finished, sum(sheet.shows(job.sample) for job in jobs)), maxlen=0)
                sheet.write(results[0])
            deque(finished, maxlen=0)
    return _placed(results, out)


def _open_splits(datasets: Any, settings: MakeDatasetSettings) -> list[Dataset]:
    if isinstance(datasets, list | tuple):
        splits = [open_source(dataset, settings) for dataset in datasets]
    elif settings.split == "all" and not isinstance(datasets, Dataset):
        all_names = split_names(datasets, settings.images)
        splits = [open_source(datasets, replace(settings, split=name)) for name in all_names]
    else:
        splits = [open_source(datasets, settings)]
    names = [split.split for split in splits]
    if not splits or not all(split.samples for split in splits) or len(set(names)) < len(names):
        raise RotbenchError(f"expected splits with images and different names, got {names}")
    return splits


def _label_hash(split: Dataset) -> str:
    """Of all that is written, which is more than a score depends on."""
    others: list[object] = [split.extra, [sample.extra for sample in split.samples]]
    for sample in split.samples:
        for item in sample.instances:
            points = None if item.keypoints is None else item.keypoints.tolist()
            others.append((item.id, item.extra, points, item.parts))
    return fingerprint(split.annotation_hash(), others)


def _plan(splits: list[Dataset], angles: AngleSet, canvas: str, format: str) -> list[list[_Job]]:
    ids, taken, plans = count(1), set[str](), []
    for split in splits:
        folder = FORMATS[format].image_folder(split, len(splits) == 1)
        plans.append([_Job(sample, []) for sample in split.samples])
        for job in plans[-1]:
            sample, suffix = job.sample, copy_suffix(job.sample.path)
            for angle in angles.of(sample.id):
                id_, stem = next(ids), sample.path.stem[:120].strip(". ") or "image"
                if len(angles.fixed) > 1:
                    stem += f"_{angle:g}"
                while folded(stem) in taken:
                    stem += f"-{id_}"
                taken.add(folded(stem))
                rotation = Rotation.of(angle, sample.size, canvas)
                try:
                    check_size(rotation.size)
                except RotbenchError as error:
                    raise RotbenchError(
                        f"{sample.path}: at {angle:g} degrees, {error}; try --canvas crop"
                    ) from None
                job.copies.append((rotation, id_, folder / (stem + suffix)))
    return plans


def _discard_stale(jobs: list[_Job], stamps: list[list[int]], output: Output) -> None:
    """Drop an interrupted run's copies of the source images that have since been replaced."""
    record = output.scratch / "images.json"
    if is_leader():
        earlier = read_json(record) if record.exists() else stamps
        for job, before, now in zip(jobs, earlier, stamps, strict=True):
            for _, _, path in job.copies if before != now else []:
                for suffix in (path.suffix, ".png", ".tif"):
                    (output.staging / path.with_suffix(suffix)).unlink(missing_ok=True)
        write_json(record, stamps)
    barrier()


def _copies(jobs: list[_Job]) -> list[tuple[Sample, Rotation, Path]]:
    jobs = [job for job in jobs if job.sample.instances] or jobs
    return [(job.sample, rotation, path) for job in jobs for rotation, _, path in job.copies]


def _placed(results: list[Dataset], out: Path) -> list[Dataset]:
    for result in results:
        for sample in result.samples:
            sample.path = out / sample.path
    return results


def _labelled(split: Dataset, jobs: list[_Job], boxes: str) -> Dataset:
    source_marks = photo_marks(split)
    shapes = (item.mask for sample in split.samples for item in sample.instances if item.mask)
    is_oriented = all(isinstance(shape, list) and list(map(len, shape)) == [4] for shape in shapes)
    split = replace(split, samples=[], notes=split.notes.copy(), has_oriented_boxes=is_oriented)
    for job, marks in zip(jobs, source_marks, strict=True):
        for rotation, id_, path in job.copies:
            split.samples.append(sample := rotate_sample(job.sample, rotation, boxes, split.notes))
            sample.id, sample.path, sample.source_marks = id_, path, tuple(sorted(marks))
    return split


@collector_paused()
def _write_labels(results: list[Dataset], root: Path, settings: dict[str, Any]) -> None:
    results[0].notes.update(FORMATS[settings["format"]].write(results, root))
    notes = sum((result.notes for result in results), Notes())
    summary = {"objects_without_mask": notes[NO_MASK], "notes": dict(notes)}
    write_manifest(root, results, settings | summary)


def _write_images(job: _Job, root: Path, done: set[Path], sheet: ContactSheet) -> None:
    missing = [(rotation, path) for rotation, _, path in job.copies if path not in done]
    if not missing:
        return
    pixels = read_at_depth(job.sample.path, job.sample.size, "BGR")
    for rotation, path in missing:
        if isinstance(pixels, np.ndarray):
            write_image(root / path, turned := rotation.image(pixels), "BGR")
            sheet.offer(path, turned)
        else:
            write_image(root / path, pixels.rotated(rotation))
