"""`train --model acf`, which needs no torch."""

import logging
from pathlib import Path

from rotbench.acf import training
from rotbench.datasets import Dataset
from rotbench.datasets.load import TRAINING_SPLITS
from rotbench.errors import RotbenchError, some
from rotbench.jobs.sources import open_source, would_be_scored
from rotbench.models.description import write_photo_marks
from rotbench.system.output import is_finished, output_folder
from rotbench.training.holdout import marks_of, reserve
from rotbench.training.settings import AcfTraining

log = logging.getLogger(__name__)


def train_acf(dataset: Dataset | Path | str, out: Path, settings: AcfTraining) -> None:
    dataset = open_source(dataset, settings, TRAINING_SPLITS)
    dataset.check_objects()
    classes = dataset.used_names()
    if settings.class_name is None and len(classes) != 1:
        raise RotbenchError(f"ACF detects one class: choose --class from {some(classes, 20)}")
    if dataset.rotated:
        raise RotbenchError(
            f"{dataset.source}: ACF trains on upright images, and these are rotated"
        )
    dataset.check_images()
    if would_be_scored(dataset):
        dataset, reserved = reserve(dataset)
        if reserved:
            log.info("%d images are held out for eval.", len(reserved.samples))
    class_name = settings.class_name or classes[0]
    examples = training.examples_of(dataset, class_name)
    identity = {
        "dataset": dataset.identity(),
        "class": class_name,
        "mirror": settings.mirror,
        "seed": settings.seed,
    }
    if is_finished(out, identity):
        return
    with output_folder(
        out, "train", identity, dataset.inputs(), overwrite=settings.overwrite
    ) as output:
        model = training.train_acf(
            examples,
            class_name,
            symmetric=settings.mirror,
            seed=settings.seed,
            checkpoints=output.scratch,
        )
        model.save(output.staging)
        write_photo_marks(output.staging, marks_of(dataset))
