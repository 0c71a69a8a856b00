"""`eval`: from a dataset and models to per-angle curves and their report."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from rotbench.datasets import Dataset
from rotbench.datasets.oriented import for_iou
from rotbench.detector import Detector
from rotbench.errors import RotbenchError
from rotbench.evaluation.fixed_input import check_views_fit
from rotbench.evaluation.rows import Row, check_classes, make_rows
from rotbench.evaluation.settings import DEFAULT_MODEL, EvalSettings
from rotbench.evaluation.staging import Staging
from rotbench.evaluation.unseen import count_seen, unseen_photos
from rotbench.jobs.sources import is_split_named, open_source
from rotbench.jobs.sweep_run import SweepRun
from rotbench.jobs.tune import Tuner, Untrained
from rotbench.methods import listed_methods, make_method
from rotbench.methods.feature_pooling import offsets_of, trained_offsets
from rotbench.methods.pooled_view import OWN_VIEW
from rotbench.metrics.curves import subset
from rotbench.models.load import is_new_head, load_detector, weights_of
from rotbench.report.run import Run
from rotbench.system.output import check_replaceable

log = logging.getLogger(__name__)


def evaluate(
    dataset: Dataset | Path | str,
    models: Any = DEFAULT_MODEL,
    methods: Any = None,
    angles: Any = None,
    **options: Any,
) -> Run:
    """Measure mAP at each angle for every model and method, and write a report.

    `models` is whatever `load_detector` takes, or a list; in the list, `(model, methods)` gives a
    model its own methods. `methods` are names or `Method`s. `angles` are degrees, or text as for
    `--angles`. The options are the fields of `EvalSettings`; `out=False` leaves no folder.
    """
    settings = EvalSettings.of("eval", angles=angles, **options)
    # Mistakes that can be found without a model are found before one is loaded.
    for method in listed_methods(methods):
        make_method(method)
    source, dataset = dataset, open_source(dataset, settings)
    staging = Staging.of(dataset, settings)
    if (dataset.rotated or {}).get("angles") != "random":
        settings.refuse(["bin_width"], "it is for a stored set of random angles")
    dataset.check_images()
    dataset.check_objects()
    if isinstance(settings.out, Path):
        check_replaceable(settings.out, "eval", None, dataset.inputs(), overwrite=True)

    entries = _load_models(models, settings)
    if not (dataset.rotated or settings.boxes):
        staging = replace(staging, boxes=_trained_boxes([detector for detector, _ in entries]))
    rows = make_rows(entries, methods, settings, staging.boxes)
    detectors = [row.detector for row in rows]
    scored, warnings = _unseen(source, dataset, detectors, settings)
    scored.check_objects()
    check_views_fit(rows, scored)
    tuner = Tuner(dataset, settings, staging)
    check_classes([row for row in rows if not tuner.head_for(row)], scored, settings.class_map)
    rows = _configured(tuner.tuned(rows), settings)
    warnings += [*check_classes(rows, scored, settings.class_map), *_cautions(rows, scored)]
    for warning in warnings:
        log.warning(warning)
    return SweepRun(
        for_iou(scored, settings.iou), rows, staging, settings, warnings, tuner.folders
    ).run()


def _load_models(models: Any, settings: EvalSettings) -> list[tuple[Detector, Any]]:
    """Each model as a detector, with its own methods or None."""
    listed = models if isinstance(models, list) else [models]
    pairs = [entry if isinstance(entry, tuple) else (entry, None) for entry in listed]
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise RotbenchError("models: expected a model, or a list of models and (model, methods)")
    weights = weights_of([model for model, _ in pairs], settings.weights)
    entries: list[tuple[Detector, Any]] = []
    for (model, methods), own_weights in zip(pairs, weights, strict=True):
        if settings.tune and is_new_head(model):
            entries.append((Untrained(model), methods))
        else:
            detector = load_detector(
                model, weights=own_weights, device=settings.device, processor=settings.processor
            )
            entries.append((detector, methods))
    return entries


def _unseen(
    source: Any, dataset: Dataset, detectors: list[Detector], settings: EvalSettings
) -> tuple[Dataset, list[str]]:
    """`--limit` counts the photos that are left, so a source is read again if any were seen."""
    is_named = is_split_named(dataset)
    if is_named or not settings.limit or not count_seen(dataset, detectors):
        return unseen_photos(dataset, detectors, is_named)
    whole = open_source(source, replace(settings, limit=None))
    unseen, warnings = unseen_photos(whole, detectors, is_named)
    limited = subset(unseen, unseen.first_photos(settings.limit))
    limited.check_images()
    return limited, warnings


def _trained_boxes(detectors: list[Detector]) -> str:
    rules = {detector.training.boxes for detector in detectors if detector.training}
    if len(rules) > 1:
        raise RotbenchError(
            f"the models were trained on different box rules ({', '.join(sorted(rules))}); "
            f"choose one with --boxes"
        )
    return rules.pop() if rules else "auto"


def _configured(rows: list[Row], settings: EvalSettings) -> list[Row]:
    """Rows that had one detector still share one, and so share its views."""
    twins = {
        detector: detector.configured(settings.max_detections, settings.precision)
        for detector in {row.detector for row in rows}
    }
    return [replace(row, detector=twins[row.detector]) for row in rows]


def _cautions(rows: list[Row], dataset: Dataset) -> list[str]:
    cautions = []
    if dataset.rotated:
        cautions.append("The set is already rotated, so it is scored at its stored angles.")
    for row in rows:
        training = row.detector.training
        if training and offsets_of(row.method) == OWN_VIEW != trained_offsets(row.detector):
            cautions.append(
                f"{row.model} was trained for {training.method}, not {row.method.name}."
            )
    return list(dict.fromkeys(cautions))
