"""`score`: the metrics of detections that were made elsewhere."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rotbench.datasets import Dataset, arguments
from rotbench.datasets.oriented import for_iou
from rotbench.datasets.results import Results, start_reading
from rotbench.detections import MAX_DETECTIONS
from rotbench.errors import RotbenchError
from rotbench.jobs.provenance import provenance
from rotbench.jobs.settings import ScoreSettings
from rotbench.jobs.sources import open_source
from rotbench.metrics.ap import Evaluation
from rotbench.metrics.curves import Curve, stored_groups, subset
from rotbench.metrics.scorer import DRAWS, Scorer
from rotbench.report.run import Run
from rotbench.system.allocator import collector_paused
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
    protocol: str
    """Whose AP it is: `coco`, `voc07` or `voc`."""
    iou: str
    """What was matched: `box` or `oriented`."""


@collector_paused()
def score(dataset: Dataset | Path | str, detections: Path | str, **options: Any) -> Score:
    """Score a COCO results file or a folder of YOLO predictions.

    The options are the fields of `ScoreSettings`. Detections that fit the labels far better with
    other columns or class numbers are refused, unless `as_written`.
    """
    settings, path = ScoreSettings.of("score", **options), arguments.path(detections, "detections")
    out, max_detections = settings.out, settings.max_detections or MAX_DETECTIONS
    if not path.exists():
        raise RotbenchError(f"{path}: no such file or folder")
    finish_reading = start_reading(path)
    # The detections are checked against every image, whatever the limit.
    dataset = for_iou(open_source(dataset, replace(settings, limit=None)), settings.iou)
    found = finish_reading(dataset, settings.as_written)
    if settings.limit:
        kept = dataset.first_photos(settings.limit)
        dataset, found = subset(dataset, kept), found.of_samples(kept)
    dataset.check_objects()
    notes = dict(+dataset.notes)
    metrics = Evaluation(dataset, found, max_detections).metrics()
    if not (out or dataset.rotated):
        return Score(metrics, None, notes, dataset.protocol, dataset.iou)
    scorer = Scorer(dataset, max_detections, DRAWS if out else 1)
    curve = scorer.curve(path.resolve().stem, "given", [s.angle or 0.0 for s in dataset.samples])
    for angle, rows in stored_groups(dataset, settings.bin_width).items():
        curve.points.append(scorer.point(angle, subset(dataset, rows), found.of_samples(rows)))
    if out:
        description = provenance(dataset) | {"detections": str(path), "notes": notes}
        identity = {
            "labels": dataset.annotation_hash(),
            "detections": _hash(found, curve.model),
            "iou": dataset.iou,
            "max_detections": max_detections,
            "bin": float(settings.bin_width),
        }
        sources, overwrite = [path, *dataset.inputs()], settings.overwrite
        if not is_finished(out, identity):
            with output_folder(out, "score", identity, sources, overwrite=overwrite) as output:
                Run([curve], description).write(output.staging)
    return Score(metrics, curve, notes, dataset.protocol, dataset.iou)


def _hash(found: Results, name: str) -> str:
    digest = hashlib.sha256(name.encode(errors="replace"))
    for column in (found.samples, found.labels, found.xyxy, found.scores):
        digest.update(column.tobytes())
    if found.corners is not None:
        digest.update(found.corners.tobytes())
    return digest.hexdigest()[:24]
