"""`score`: the metrics of detections that were made elsewhere."""

from dataclasses import dataclass, replace
from pathlib import Path

from rotbench.datasets import Dataset, load_dataset
from rotbench.datasets.results import read_results
from rotbench.detections import MAX_DETECTIONS
from rotbench.errors import RotbenchError
from rotbench.jobs.provenance import provenance
from rotbench.metrics.ap import Evaluation
from rotbench.metrics.curves import DRAWS, Curve, Scorer, stored_groups, subset
from rotbench.report.run import Run
from rotbench.system.output import output_folder


@dataclass(frozen=True)
class Score:
    metrics: dict[str, float]
    """Over all images, in percent, with NaN where no object is of that size."""
    curve: Curve | None
    """By angle, for a rotated set or when a report was asked for."""


def score(
    dataset: Dataset | Path | str,
    detections: Path | str,
    *,
    out: Path | str | None = None,
    limit: int | None = None,
    max_detections: int = MAX_DETECTIONS,
    bin_width: float = 15,
) -> Score:
    """Score a COCO results file or a folder of YOLO predictions, on the first `limit` images."""
    dataset = dataset if isinstance(dataset, Dataset) else load_dataset(dataset)
    path = Path(detections)
    found = read_results(path, dataset)
    dataset = replace(dataset, samples=dataset.samples[:limit])
    if not dataset.used_names():
        raise RotbenchError(f"{dataset.source}: has no objects to score against")
    metrics = Evaluation(dataset, found, max_detections).metrics()
    if not (out or dataset.rotated):
        return Score(metrics, None)
    scorer = Scorer(dataset, max_detections, DRAWS if out else 1)
    curve = scorer.curve(path.resolve().stem, "given", [s.angle or 0.0 for s in dataset.samples])
    for angle, rows in stored_groups(dataset, bin_width).items():
        curve.points.append(
            scorer.point(angle, subset(dataset, rows), [found.in_sample(row) for row in rows])
        )
    if out:
        description = provenance(dataset) | {"detections": str(path), "notes": dict(+dataset.notes)}
        with output_folder(Path(out), "score", sources=[path, *dataset.inputs()]) as output:
            Run([curve], description).write(output.staging)
    return Score(metrics, curve)
