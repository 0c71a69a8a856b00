"""`train`: fit one head or several, from one pass of the backbone over the views."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from rotbench.datasets import Dataset
from rotbench.errors import RotbenchError
from rotbench.evaluation.staging import Staging
from rotbench.geometry import AngleSet
from rotbench.methods.spec import MethodSpec, Pool
from rotbench.models.heads import HeadShape
from rotbench.models.heads.stock import StockRcnnHead
from rotbench.models.load import is_new_head
from rotbench.models.runtimes import trained
from rotbench.models.split import SplitDetector
from rotbench.report.plots import draw_training
from rotbench.report.tables import write_csv
from rotbench.system.output import is_finished, output_folder, reserve
from rotbench.system.processes import barrier, is_leader, world_size
from rotbench.training.cache import DEFAULT_BUDGET_GB, FeatureCache
from rotbench.training.inputs import Inputs, Picture
from rotbench.training.loop import Data, Diverged, Trainer
from rotbench.training.plan import Arm, hold_out, items_of, level_copies
from rotbench.training.recipes import Recipe, Schedule
from rotbench.training.start import starting_detector

log = logging.getLogger(__name__)

LAST_GOOD = "last-good"


@dataclass(frozen=True)
class Training:
    """What the arms of one training have in common."""

    model: str
    staging: Staging = field(default_factory=lambda: Staging(AngleSet()))
    recipe: Recipe = field(default_factory=Recipe)
    shape: HeadShape = field(default_factory=HeadShape)
    size: int | None = None
    weights: Path | None = None
    train_backbone: bool = False
    device: str | None = None
    cache: Path | None = None
    cache_gb: float = DEFAULT_BUDGET_GB


def train(
    dataset: Dataset, training: Training, arms: Sequence[Arm], validation: Dataset | None = None
) -> None:
    """Write a trained folder for each arm. Finished ones are left alone, and others resumed."""
    for arm in arms:
        if arm.method == "steer":
            raise RotbenchError("steer needs no training: it works with any model as it is")
        MethodSpec.parse(arm.method)
    classes = dataset.used_names()
    if not classes:
        raise RotbenchError(f"{dataset.source}: has no objects to train on")
    for part in filter(None, (dataset, validation)):
        part.check_images()
    if dataset.rotated:
        stored = {key: dataset.rotated[key] for key in ("boxes", "canvas")}
        training = replace(training, staging=replace(training.staging, **stored))
    parts = (dataset, validation) if validation else hold_out(dataset)
    items = items_of(parts[0], training.staging, dataset.notes)
    held = items if parts[1] is parts[0] else items_of(parts[1], training.staging, dataset.notes)
    if training.recipe.name == "default" and training.recipe.level_copies:
        items = items + level_copies(items, training.staging)
    data = Data(*parts, items, held)
    job = _Job(training, data, classes, {*dataset.inputs(), Path(training.model)})
    todo = [arm for arm in arms if not is_finished(arm.out, job.identity(arm))]
    barrier()
    if todo:
        job.prepare(todo)
    for arm in todo:
        job.run(arm)


class _Job:
    def __init__(
        self, training: Training, data: Data, classes: list[str], sources: set[Path]
    ) -> None:
        self.training, self.data, self.classes, self.sources = training, data, classes, sources
        self.first = first = self._start(seed=0)
        self.schedule = Schedule.of(
            training.recipe,
            len(data.training_items),
            is_new=is_new_head(training.model),
            is_dense=not isinstance(first.head, StockRcnnHead),
            is_transformer=first.head.is_transformer,
            is_swin="Swin" in type(first.backbone.network).__name__,
        )
        self.cache = (
            None if training.train_backbone else FeatureCache(training.cache, training.cache_gb)
        )
        self.settings = {
            "start": first.name,
            "start_weights": first.weights_hash,
            "size": training.size,
            "train_backbone": training.train_backbone,
            "dataset": data.training.annotation_hash(),
            "images": len(data.training_items),
            **asdict(training.staging),
            **asdict(training.recipe),
            **asdict(self.schedule),
        }
        self._data_identity = data.training.identity(), data.validation.identity()

    def _start(self, seed: int) -> SplitDetector:
        options = {
            key: getattr(self.training, key) for key in ("size", "shape", "weights", "device")
        }
        return starting_detector(self.training.model, self.classes, seed=seed, **options)

    def _described(self, arm: Arm) -> dict[str, Any]:
        return self.settings | {key: value for key, value in vars(arm).items() if key != "out"}

    def identity(self, arm: Arm) -> object:
        return self._described(arm), self._data_identity

    def _trainer(self, arm: Arm, detector: SplitDetector) -> Trainer:
        inputs = Inputs(detector, self.training.staging, self.cache)
        return Trainer(arm, inputs, self.data, self.training.recipe, self.schedule)

    def prepare(self, arms: list[Arm]) -> None:
        """Say how long the training will take, and cache every feature that it will ask for."""
        for arm in arms if is_leader() else []:
            reserve(arm.out, "train", self.sources)
        wanted: dict[Picture, set[Pool]] = defaultdict(set)
        for arm in arms:
            for item in self.data.validation_items + self.data.scaling_items:
                wanted[Picture(item)].add(Pool(0.0, arm.pooled))
            for epoch in range(self.schedule.epochs):
                for picture, pool in arm.epoch(
                    self.data.training_items, epoch, self.training.recipe.mirror
                ):
                    wanted[picture].add(pool)
        trainer = self._trainer(arms[-1], self.first)
        missing = trainer.inputs.missing(wanted) if self.cache else []
        seconds = self._estimate(trainer, missing, len(arms))
        log.info(
            "Training %d head(s) for %d epochs on %d images will take about %s.",
            *(len(arms), self.schedule.epochs, len(self.data.training_items), _duration(seconds)),
        )
        if missing:
            trainer.inputs.fill(missing)
        barrier()

    def _estimate(
        self, trainer: Trainer, missing: list[tuple[Picture, list[Pool]]], arms: int
    ) -> float:
        """Time one image, twice over since the first time warms up, and scale from there."""
        inputs, picture = trainer.inputs, Picture(self.data.training_items[0])
        pool = Pool(0.0, trainer.arm.pooled)
        fetched, backbone_seconds, cached_share = inputs.fetch(picture, pool), 0.0, 1.0
        if missing:
            picture, pools = missing[-1]
            views = inputs.views(picture)
            list(inputs.compute(views, [Pool(0.0)]))
            start = time.perf_counter()
            (pool, fetched), *others = inputs.compute(views, pools)
            backbone_seconds = time.perf_counter() - start
            size = sum(level.nbytes for level in fetched.maps) * (1 + len(others))
            cached_share = min(
                1, self.training.cache_gb * 1e9 / (size * len(missing) * world_size())
            )
        for _ in range(2):
            start = time.perf_counter()
            trainer.loss([(picture, pool, fetched)] * 2).backward()
        image_seconds = (time.perf_counter() - start) / 2 + (1 - cached_share) * backbone_seconds
        shown = arms * self.schedule.epochs * len(self.data.training_items) / world_size()
        return len(missing) * cached_share * backbone_seconds + shown * image_seconds

    def run(self, arm: Arm) -> None:
        detector = self._start(arm.seed)
        known = MethodSpec.parse(detector.trained_for or "vanilla").pooled
        trainer = self._trainer(arm, detector)
        trainer.fit_scalings(None if is_new_head(self.training.model) else known)
        detector.trained_for, detector.trained_boxes = arm.method, self.training.staging.boxes
        with output_folder(arm.out, "train", self.identity(arm), self.sources) as output:
            try:
                rows = trainer.run(output.scratch / "checkpoint.safetensors")
            except Diverged as error:
                if is_leader():
                    trained.save_trained(detector, arm.out / LAST_GOOD, self._described(arm))
                raise Diverged(
                    f"{error}; those weights are in {arm.out / LAST_GOOD}. Try a lower --lr"
                ) from None
            if is_leader():
                trained.save_trained(detector, output.staging, self._described(arm))
                write_csv(output.staging / "log.csv", rows, digits=4)
                draw_training(rows, output.staging / "loss")
                log.info("%s: validation mAP %.1f", arm.out, rows[-1]["val_mAP"])


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} hours"
