"""`eval`: from a dataset and models to per-angle curves and their report."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from rotbench.datasets import Dataset, load_dataset
from rotbench.datasets.results import write_results
from rotbench.detections import MAX_DETECTIONS
from rotbench.errors import RotbenchError
from rotbench.evaluation.rows import check_classes, make_rows
from rotbench.evaluation.scoring import Scoreboard, Slice
from rotbench.evaluation.staging import Staging
from rotbench.evaluation.sweep import Sweep
from rotbench.geometry import AngleSet, signed
from rotbench.jobs.provenance import provenance
from rotbench.methods.robust import Robust
from rotbench.metrics.curves import RANDOM
from rotbench.models import DEFAULT_MODEL, as_detector
from rotbench.models.runtimes.callables import CallableDetector
from rotbench.report.examples import write_examples
from rotbench.report.run import Run
from rotbench.report.tables import angle_cell
from rotbench.system.files import file_hash, fingerprint
from rotbench.system.output import is_finished, output_folder
from rotbench.system.processes import barrier, is_leader

log = logging.getLogger(__name__)

# Upside down and oblique, where methods differ most.
_EXAMPLE_ANGLE = 135


def evaluate(
    dataset: Dataset | Path | str,
    models: Any = DEFAULT_MODEL,
    methods: str | Sequence[str] | None = None,
    angles: AngleSet | str = "0:360:15",
    *,
    out: Path | str | None = None,
    size: int | None = None,
    canvas: str = "expand",
    boxes: str | None = None,
    tta_boxes: str = "ellipse",
    resize_canvas: bool = False,
    class_map: Mapping[str, str] | None = None,
    max_detections: int = MAX_DETECTIONS,
    bin_width: float = 15,
    probe: Path | None = None,
    device: str | None = None,
    precision: str = "float32",
) -> Run:
    """Sweep one model or a list of them. In the list, `(model, methods)` sets a model's own."""
    dataset = dataset if isinstance(dataset, Dataset) else load_dataset(dataset)
    angles = AngleSet.parse(angles) if isinstance(angles, str) else angles
    dataset.check_images()
    if not dataset.used_names():
        raise RotbenchError(f"{dataset.source}: has no objects to score against")
    listed = models if isinstance(models, list) else [models]
    entries = [
        (as_detector(model, device).configured(max_detections, precision), own_methods)
        for model, own_methods in (m if isinstance(m, tuple) else (m, methods) for m in listed)
    ]
    if dataset.rotated:
        canvas, boxes = dataset.rotated["canvas"], dataset.rotated["boxes"]
    boxes = boxes or _trained_boxes([detector.trained_boxes for detector, _ in entries])
    rows = make_rows(entries, size=size, tta_boxes=tta_boxes, boxes=boxes, probe=probe)
    warnings = [*check_classes(rows, dataset, class_map), *_cautions(rows, dataset)]
    for warning in warnings:
        log.warning(warning)

    staging = Staging(angles, canvas, boxes, resize_canvas)
    settings = asdict(staging) | {"angles": list(angles.fixed) or RANDOM, "seed": angles.seed}
    settings |= {"size": size, "tta_boxes": tta_boxes, "max_detections": max_detections}
    settings |= {"class_map": class_map, "bin": bin_width, "probe": probe and file_hash(probe)}
    settings |= {"models": _describe(rows), "precision": precision}
    # The kind of device alone, since each process of a run has its own.
    devices = (row.detector.device.partition(":")[0] for row in rows if row.detector.device)
    settings["device"] = next(devices, "cpu")
    identity = dataset.identity(), settings
    out = Path(out or f"runs/eval-{fingerprint(identity)[:8]}")
    is_hashed = not any(isinstance(row.detector, CallableDetector) for row in rows)
    if is_hashed and is_finished(out, identity):
        return Run.read(out)

    with output_folder(out, "eval", identity, dataset.inputs()) as output:
        sweep = Sweep(dataset, rows, staging, output.scratch, class_map)
        sweep.run()
        barrier()
        if is_leader():
            description = provenance(dataset) | settings | {"warnings": warnings}
            _write_run(Scoreboard(sweep, bin_width), description, output.staging)
    return Run.read(out)


def _trained_boxes(rules: list[str | None]) -> str:
    known = set(filter(None, rules))
    if len(known) > 1:
        raise RotbenchError(
            f"the models were trained on different box rules ({', '.join(sorted(known))}); "
            f"choose one with --boxes"
        )
    return known.pop() if known else "auto"


def _cautions(rows: list[Robust], dataset: Dataset) -> list[str]:
    cautions = []
    if dataset.rotated:
        cautions.append("The set is already rotated, so it is scored at its stored angles.")
    for row in rows:
        if row.is_untuned:
            pooling = row.spec.pooling_name
            cautions.append(
                f"{row.name} was not trained for {pooling}, so {row.method_name} is not the "
                f"paper's method and will score poorly. "
                f"Add --tune, or run `rotbench train --method {pooling}`."
            )
        elif row.lacks_its_pooling:
            trained_for = row.detector.trained_for
            cautions.append(f"{row.name} was trained for {trained_for}, not {row.method_name}.")
        if row.detector.resizes_itself:
            cautions.append(
                f"The scale is {row.name}'s own: if it resizes its input, "
                f"objects shrink on an expanded canvas."
            )
    return list(dict.fromkeys(cautions))


def _describe(rows: list[Robust]) -> list[dict[str, Any]]:
    hashes = {detector: detector.weights_hash for detector in {row.detector for row in rows}}
    return [
        {
            "model": row.name,
            "method": row.method_name,
            "weights": hashes[row.detector],
            "scale": "the callable's" if row.detector.resizes_itself else "rotbench's",
            "scale_at_640x480": row.scale((640, 480)),
        }
        for row in rows
    ]


def _write_run(board: Scoreboard, description: dict[str, Any], folder: Path) -> None:
    from rotbench.report.plots import labels_of

    sweep, shown = board.sweep, None
    for part in board.score():
        if (
            sweep.dataset.rotated
            and part.angle != RANDOM
            and sweep.dataset.rotated["angles"] == RANDOM
        ):
            continue
        for number, curve in enumerate(board.curves):
            name = re.sub(
                r"[^\w.+@-]+", "-", f"{curve.model}_{curve.method}_{angle_cell(part.angle)}"
            )
            write_results(
                folder / "detections" / f"{name}.json", part.truth, part.detections[number]
            )
        shown = min(shown or part, part, key=_distance_from_example_angle)
    assert shown

    def read(index: int) -> np.ndarray:
        sample = sweep.dataset.samples[shown.indices[index]]
        angle = 0 if sweep.dataset.rotated else shown.truth.samples[index].angle or 0
        return sweep.staging.rotation(sample, angle).image(sample.read())

    rows = list(zip(labels_of(board.curves), shown.detections, strict=True))
    examples = write_examples(folder, shown.truth, rows, read)
    notes = {"notes": dict(sweep.dataset.notes + board.notes)}
    Run(board.curves, description | notes, examples).write(folder)


def _distance_from_example_angle(part: Slice) -> float:
    return 0 if isinstance(part.angle, str) else abs(signed(part.angle - _EXAMPLE_ANGLE))
