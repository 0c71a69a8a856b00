"""`train`: fit one head or several, from one pass of the backbone over the views."""

import logging
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import torch

from rotbench.datasets import Dataset
from rotbench.datasets.load import TRAINING_SPLITS
from rotbench.evaluation.staging import Staging
from rotbench.jobs.sources import log_notes, open_source, open_split, other_split, would_be_scored
from rotbench.models.saved import save_network
from rotbench.models.split import SplitDetector
from rotbench.report.plots import draw_training
from rotbench.report.tables import write_csv
from rotbench.system.output import check_replaceable, is_finished, output_folder
from rotbench.system.processes import barrier, is_leader
from rotbench.training.checkpoint import Progress
from rotbench.training.holdout import Division, divide
from rotbench.training.loop import Diverged
from rotbench.training.settings import Arm, Training
from rotbench.training.trainer import Trainer, trained_method_offsets

__all__ = ["Arm", "Training", "train"]

log = logging.getLogger(__name__)

LAST_GOOD = "last-good"
_LOG_COLUMNS = ("epoch", "loss", "val_mAP", "val_AP50", "val_AP75", "seconds")


def train(
    dataset: Dataset | Path | str,
    training: Training,
    arms: Sequence[Arm],
    validation: Dataset | None = None,
) -> None:
    """Write a trained folder for each arm. Finished ones are left alone, and others resumed.

    The weights are chosen on `validation`, if it is given.
    """
    if all(len(trained_method_offsets(arm.method)) == 1 for arm in arms):
        training.refuse(["pooling"], "no method here pools features")
    dataset = open_source(dataset, training, TRAINING_SPLITS)
    dataset.check_objects()
    if training.val_split:
        validation = open_split(dataset, training.val_split, training.limit)
    photos = divide(dataset, is_only_split=would_be_scored(dataset), named=validation)
    if not (photos.validation or validation) and (split := other_split(dataset, ("val",))):
        fallback = open_split(dataset, split, training.limit)
        photos = divide(dataset, is_only_split=False, fallback=fallback)
    staging = Staging.of(dataset, training)
    with own_random_state():
        train_arms(make_trainer(training, staging, photos, arms), arms)
    log_notes(dataset)


def own_random_state() -> AbstractContextManager[None]:
    """Training seeds torch, and must leave the caller's random numbers as they were."""
    return torch.random.fork_rng(
        [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    )


def make_trainer(
    training: Training, staging: Staging, photos: Division, arms: Sequence[Arm]
) -> Trainer:
    for part in filter(None, (photos.training, photos.validation)):
        part.check_images()
    return Trainer(training, staging, photos, arms)


def train_arms(trainer: Trainer, arms: Sequence[Arm]) -> None:
    overwrite, model = trainer.training.overwrite, trainer.training.model
    sources = trainer.photos.training.inputs()
    sources |= {Path(model)} if isinstance(model, str | Path) else set()
    todo = [arm for arm in arms if not is_finished(arm.out, trainer.settings_of(arm))]
    for arm in todo:
        check_replaceable(arm.out, "train", trainer.settings_of(arm), sources, overwrite=overwrite)
    barrier()
    if todo:
        trainer.prepare(todo)
    for arm in todo:
        detector, settings = trainer.starting_detector(arm), trainer.settings_of(arm)
        with output_folder(arm.out, "train", settings, sources, overwrite=overwrite) as output:
            try:
                progress = trainer.run(arm, detector, output.scratch / "checkpoint.safetensors")
            except Diverged as error:
                if is_leader():
                    save_network(detector, arm.out / LAST_GOOD, settings)
                raise Diverged(
                    f"{error}; those weights are in {arm.out / LAST_GOOD}. "
                    f"Try a lower --lr, with --overwrite"
                ) from None
            if is_leader():
                _write(output.staging, detector, settings, progress)
                _report(arm, progress)


def _write(folder: Path, detector: SplitDetector, settings: dict, progress: Progress) -> None:
    save_network(detector, folder, settings | {"kept_epoch": progress.kept_epoch})
    rows = [{column: row.get(column, math.nan) for column in _LOG_COLUMNS} for row in progress.log]
    write_csv(folder / "log.csv", rows, digits=4)
    draw_training(progress.log, folder / "loss")


def _report(arm: Arm, progress: Progress) -> None:
    if progress.kept_epoch is not None:
        kept = f"epoch {progress.kept_epoch}" if progress.kept_epoch else "the starting weights"
        log.info("%s: kept %s, with validation mAP %.1f", arm.out, kept, progress.kept_map)
