"""The heads that `eval`'s methods need: tuned on the training split, and kept for later runs."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from rotbench.datasets import Dataset
from rotbench.datasets.load import TRAINING_SPLITS
from rotbench.datasets.names import match_classes
from rotbench.detections import Detections
from rotbench.detector import Detector
from rotbench.errors import RotbenchError
from rotbench.evaluation.rows import Row
from rotbench.evaluation.settings import EvalSettings
from rotbench.evaluation.staging import Staging
from rotbench.geometry import AngleSet
from rotbench.jobs.sources import open_source, open_split, other_split
from rotbench.settings import SourceSettings
from rotbench.system.caches import heads_folder
from rotbench.system.files import fingerprint
from rotbench.training.holdout import Division, at_most, divide, without
from rotbench.training.settings import Arm, Training

log = logging.getLogger(__name__)

MOST_PHOTOS = {"cpu": 400, "accelerator": 2000}


class Untrained(Detector):
    """Stands for `HEAD:BACKBONE` until it has been trained."""

    backbone = "to be built"

    def __init__(self, model: str) -> None:
        self.name = model

    def detect(self, image: np.ndarray) -> Detections:
        raise RotbenchError(f"{self.name} has no weights yet")


class Tuner:
    def __init__(self, scored: Dataset, settings: EvalSettings, staging: Staging) -> None:
        self.scored, self.settings = scored, settings
        self.staging = replace(staging, angles=AngleSet(seed=staging.angles.seed))
        self.folders: dict[str, Path] = {}
        """Of the heads that the rows now use, by `MODEL/METHOD`."""

    def head_for(self, row: Row) -> str | None:
        """The method that the row's head must be tuned for, if it is not ready."""
        detector = row.detector
        if head := row.method.head_to_tune(detector):
            return head
        if not self.settings.tune or detector.backbone is None:
            return None
        wanted, class_map = self.scored.used_names(), self.settings.class_map
        knows_a_class = match_classes(detector.classes or (), wanted, class_map)
        return None if knows_a_class else getattr(row.method, "head", "vanilla")

    def tuned(self, rows: list[Row]) -> list[Row]:
        """The rows, each with the head that its method needs."""
        heads: dict[str, dict[str, Row]] = {}
        for row in rows:
            if head := self.head_for(row):
                heads.setdefault(row.model, {})[head] = row
        if not heads:
            self.settings.refuse(("epochs", "tune_on"), "no head has to be tuned")
            return rows
        training_set = self._training_set(min(head for own in heads.values() for head in own))
        training_set.check_objects()
        ready = {model: self._tune(own, training_set) for model, own in heads.items()}
        return [
            replace(row, detector=ready[row.model][head]) if (head := self.head_for(row)) else row
            for row in rows
        ]

    def _training_set(self, head: str) -> Dataset:
        if self.settings.tune_on is not None:
            selection = SourceSettings(limit=self.settings.limit)
            return open_source(self.settings.tune_on, selection, TRAINING_SPLITS)
        if split := other_split(self.scored, TRAINING_SPLITS):
            return open_split(self.scored, split, self.settings.limit)
        untuned = "" if head == "vanilla" else f", or ask for {head}-untuned"
        raise RotbenchError(
            f"{self.scored.source}: {head} needs a tuned head, and there is no training split "
            f"apart from the one scored; pass --tune-on SOURCE, or a folder from "
            f"`rotbench train` as --model{untuned}"
        )

    def _photos(self, dataset: Dataset, device: str) -> Division:
        """A bounded choice of photos, none of which is a copy of one that is scored."""
        chosen = at_most(dataset, MOST_PHOTOS["cpu" if device == "cpu" else "accelerator"])
        apart = without(chosen, self.scored)
        if copies := len(chosen.samples) - len(apart.samples):
            log.info("%d training images are copies of scored ones, and are left out.", copies)
        if not apart.used_names():
            raise RotbenchError(f"{dataset.source}: has no objects apart from the scored ones")
        return divide(apart, is_only_split=False)

    def _tune(self, rows: dict[str, Row], dataset: Dataset) -> dict[str, Detector]:
        """One model's heads, by method. Those that an earlier run tuned are only loaded."""
        from rotbench.jobs.train import make_trainer, own_random_state, train_arms
        from rotbench.models.devices import choose_device

        [row, *_], settings = rows.values(), self.settings
        device = str(choose_device(settings.device or row.detector.device))
        model = row.detector.name if isinstance(row.detector, Untrained) else row.detector
        training = Training(
            model, size=row.size, device=device, epochs=settings.epochs, overwrite=True
        )
        staging = self.staging
        if dataset.rotated:
            staging = replace(staging, **{key: dataset.rotated[key] for key in ("canvas", "boxes")})
        photos = self._photos(dataset, device)
        known = match_classes(row.detector.classes or (), dataset.names, settings.class_map)
        if set(known.values()) & set(dataset.used_names()) and not settings.tune:
            # A new classifier would lose what the model knows, for classes that it never had.
            photos = replace(
                photos,
                training=_in_models_words(photos.training, known),
                validation=photos.validation and _in_models_words(photos.validation, known),
            )
        arms = [Arm(method=head, seed=staging.angles.seed) for head in rows]
        name = re.sub(r"[^\w.-]+", "-", row.model).strip(".-")
        with own_random_state():
            trainer = make_trainer(training, staging, photos, arms)
            for place, arm in enumerate(arms):
                key = fingerprint(trainer.settings_of(arm))[:12]
                arms[place] = replace(arm, out=heads_folder() / f"{name}-{arm.method}-{key}")
            train_arms(trainer, arms)
            self.folders |= {f"{name}/{arm.method}": arm.out for arm in arms}
            return {arm.method: trainer.trained_detector(arm) for arm in arms}


def _in_models_words(dataset: Dataset, known: dict[str, str]) -> Dataset:
    """Only the objects of classes that a model knows, under its names: the keys of `known`."""
    renamed = {theirs: own for own, theirs in reversed(known.items())}
    is_known = [name in renamed for name in dataset.names]
    return replace(
        dataset,
        categories=[replace(c, name=renamed.get(c.name, c.name)) for c in dataset.categories],
        samples=[
            replace(s, instances=[item for item in s.instances if is_known[item.category]])
            for s in dataset.samples
        ],
    )
