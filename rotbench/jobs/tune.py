"""`eval --tune`: train the heads that the methods need, then sweep."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rotbench.datasets import Dataset
from rotbench.datasets.names import match_classes
from rotbench.errors import RotbenchError
from rotbench.evaluation.rows import DEFAULT_METHODS, Methods, method_names
from rotbench.evaluation.staging import Staging
from rotbench.geometry import AngleSet
from rotbench.jobs.evaluate import evaluate
from rotbench.jobs.train import Training, train
from rotbench.methods.spec import MethodSpec
from rotbench.models import load_detector
from rotbench.models.load import is_new_head, weights_of
from rotbench.report.run import Run
from rotbench.system.files import fingerprint
from rotbench.system.output import reserve
from rotbench.training.plan import Arm
from rotbench.training.recipes import Recipe


def tune_and_evaluate(
    training_set: Dataset,
    dataset: Dataset,
    models: Sequence[str],
    methods: Methods,
    angles: AngleSet,
    *,
    weights: Path | None = None,
    epochs: int | None = None,
    **settings: Any,
) -> Run:
    """`evaluate`, with heads trained at random angles and kept in `heads/` of the output."""
    if {s.path.resolve() for s in training_set.samples} & {
        s.path.resolve() for s in dataset.samples
    }:
        raise RotbenchError(
            f"{dataset.source}: --tune needs a training split apart from the one scored"
        )
    options = dataset.identity(), models, methods, angles, weights, epochs, settings
    out = Path(settings.pop("out", None) or f"runs/eval-{fingerprint(options)[:8]}")
    reserve(out, "eval", dataset.inputs())
    device, entries = settings.get("device"), []
    for model, own_weights in zip(models, weights_of(models, weights), strict=True):
        stock = (
            None if is_new_head(model) else load_detector(model, weights=own_weights, device=device)
        )
        knows_a_class = stock and match_classes(
            stock.classes or (), dataset.used_names(), settings.get("class_map")
        )
        name = stock.name if stock else model
        by_head: dict[str | None, list[str]] = {}
        for method in method_names(methods or DEFAULT_METHODS):
            spec = MethodSpec.parse(method)
            is_ready = stock and knows_a_class and not spec.is_untuned_for(stock.trained_for)
            head = spec.pooling_name if spec.pools else "vanilla"
            by_head.setdefault(None if is_ready else head, []).append(method)
        folder = out / "heads" / re.sub(r"[^\w.-]+", "-", name)
        arms = [Arm(folder / head, head, seed=angles.seed) for head in by_head if head]
        if arms:
            boxes = settings.get("boxes") or (stock and stock.trained_boxes) or "auto"
            staging = Staging(
                AngleSet(seed=angles.seed),
                settings.get("canvas", "expand"),
                boxes,
                settings.get("resize_canvas", False),
            )
            recipe, size = Recipe(epochs=epochs), settings.get("size")
            train(
                training_set,
                Training(model, staging, recipe, size=size, weights=own_weights, device=device),
                arms,
            )
        for own_head, own_methods in by_head.items():
            detector = load_detector(folder / own_head, device=device) if own_head else stock
            assert detector
            detector.name = name
            entries.append((detector, own_methods))
    return evaluate(dataset, entries, angles=angles, out=out, **settings)
