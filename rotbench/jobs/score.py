"""`score`: the metrics of detections that were made elsewhere."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from rotbench.datasets import Dataset, arguments
from rotbench.datasets.load import as_dataset
from rotbench.datasets.results import Results, read_results
from rotbench.detections import MAX_DETECTIONS
from rotbench.errors import RotbenchError
from rotbench.geometry.angles import is_angle
from rotbench.jobs.provenance import provenance
from rotbench.metrics.ap import Evaluation
from rotbench.metrics.curves import DRAWS, Curve, Scorer, stored_groups, subset
from rotbench.report.run import Run
from rotbench.system.output import is_finished, output_folder


@dataclass(frozen=True)
class Score:
    """What `score` measured."""

    metrics: dict[str, float]
    """Over all images, in percent, with NaN where no object is of that size."""
    curve: Curve | None
    """By angle, for a rotated set or when a report was asked for."""
    notes: dict[str, int]
    """How many labels and detections were left out or read in a special way, by description."""


def score(
    dataset: Dataset | Path | str,
    detections: Path | str,
    *,
    out: Path | str | None = None,
    limit: int | None = None,
    max_detections: int = MAX_DETECTIONS,
    bin_width: float = 15,
    as_written: bool = False,
    overwrite: bool = False,
) -> Score:
    """Score a COCO results file or a folder of YOLO predictions, on the first `limit` photos.

    `bin_width` is the degrees in a group of stored random angles. Detections that fit the labels
    far better with other columns or class numbers are refused, unless `as_written`.
    """
    dataset, path = as_dataset(dataset), arguments.path(detections, "detections")
    max_detections = arguments.count(max_detections, "max_detections")
    if not is_angle(bin_width) or not 0 < bin_width <= 360:
        raise RotbenchError(f"bin_width: expected degrees up to 360, got {bin_width!r}")
    if not path.exists():
        raise RotbenchError(f"{path}: no such file or folder")
    dataset = replace(dataset, notes=dataset.notes.copy())
    found = read_results(path, dataset, as_written)
    if limit is not None:
        kept = dataset.first_photos(limit)
        dataset, found = subset(dataset, kept), found.of_samples(kept)
    dataset.check_objects()
    notes = dict(+dataset.notes)
    metrics = Evaluation(dataset, found, max_detections).metrics()
    if not (out or dataset.rotated):
        return Score(metrics, None, notes)
    scorer = Scorer(dataset, max_detections, DRAWS if out else 1)
    curve = scorer.curve(path.resolve().stem, "given", [s.angle or 0.0 for s in dataset.samples])
    for angle, rows in stored_groups(dataset, bin_width).items():
        curve.points.append(
            scorer.point(angle, subset(dataset, rows), [found.in_sample(row) for row in rows])
        )
    if out:
        description = provenance(dataset) | {"detections": str(path), "notes": notes}
        identity = {
            "labels": dataset.annotation_hash(),
            "detections": _hash(found, curve.model),
            "max_detections": max_detections,
            "bin": float(bin_width),
        }
        folder, sources = arguments.path(out, "out"), [path, *dataset.inputs()]
        if not is_finished(folder, identity):
            with output_folder(folder, "score", identity, sources, overwrite=overwrite) as output:
                Run([curve], description).write(output.staging)
    return Score(metrics, curve, notes)


def _hash(found: Results, name: str) -> str:
    digest = hashlib.sha256(name.encode(errors="replace"))
    for column in (found.samples, found.labels, found.xyxy, found.scores):
        digest.update(column.tobytes())
    return digest.hexdigest()[:24]
