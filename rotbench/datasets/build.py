"""`make-dataset`: write a rotated copy of a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from rotbench.datasets.layout import folded
from rotbench.datasets.load import FORMATS
from rotbench.datasets.manifest import CONTACT_SHEET, write_manifest
from rotbench.datasets.records import Dataset, Notes, Sample
from rotbench.datasets.rotated import NO_MASK, rotate_sample
from rotbench.drawing import draw_boxes, tile
from rotbench.geometry import AngleSet, Rotation
from rotbench.images import JPEG_SUFFIXES, read_image, write_image
from rotbench.output import output_folder
from rotbench.processes import ahead, barrier, cores, is_leader, my_share, progress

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
) -> list[Dataset]:
    """Write one or several splits at these angles, and return what was written."""
    splits = [datasets] if isinstance(datasets, Dataset) else list(datasets)
    angles = AngleSet.parse(angles) if isinstance(angles, str) else angles
    out, format, workers = Path(out), format or splits[0].format, workers or cores()
    for split in splits:
        split.check_images()
    settings = {"angles": list(angles.fixed) or "random", "seed": angles.seed}
    settings |= {"canvas": canvas, "boxes": boxes, "format": format}
    plans = _plan(splits, angles, canvas, format)
    identity = settings, [split.identity() for split in splits]
    sources = {path for split in splits for path in split.inputs()}

    with output_folder(out, "make-dataset", identity, sources) as output:
        results = []
        for split, jobs in zip(splits, plans, strict=True):
            # Every process labels every image, which is cheap, and draws only its own.
            mine = {id(job) for job in my_share(jobs)}
            work = partial(_run, boxes=boxes, root=output.staging, mine=mine)
            result = replace(split, source=out, format=format, samples=[], rotated=settings)
            result.notes = split.notes.copy()
            for samples, notes in progress(ahead(work, jobs, workers), len(jobs), split.split):
                result.samples += samples
                result.notes.update(notes)
            results.append(result)
        barrier()
        if is_leader():
            results[0].notes.update(FORMATS[format].write(results, output.staging))
            notes = sum((result.notes for result in results), Notes())
            summary = {"objects_without_mask": notes[NO_MASK], "notes": dict(notes)}
            write_manifest(output.staging, results, settings | summary)
            _write_contact_sheet(results[0], output.staging, workers)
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


def _run(job: _Job, boxes: str, root: Path, mine: set[int]) -> tuple[list[Sample], Notes]:
    samples, notes, pixels = [], Notes(), None
    for rotation, id_, path in job.copies:
        if id(job) in mine and not (root / path).exists():
            pixels = job.sample.read() if pixels is None else pixels
            write_image(root / path, rotation.image(pixels))
        sample = rotate_sample(job.sample, rotation, boxes, notes)
        sample.id, sample.path = id_, path
        samples.append(sample)
    return samples, notes


def _write_contact_sheet(dataset: Dataset, root: Path, workers: int) -> None:
    def draw(sample: Sample) -> np.ndarray:
        names = [dataset.categories[instance.category].name for instance in sample.instances]
        return draw_boxes(read_image(root / sample.path), sample.boxes, names, fit=_SHEET_CELL)

    samples = [sample for sample in dataset.samples if sample.instances] or dataset.samples
    picks = np.unique(np.linspace(0, len(samples) - 1, _SHEET_IMAGES).round().astype(int))
    pictures = list(ahead(draw, [samples[index] for index in picks], workers))
    write_image(root / CONTACT_SHEET, tile(pictures, 4, _SHEET_CELL))
