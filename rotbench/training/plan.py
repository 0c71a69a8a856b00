"""Which images train and which validate, and what each epoch shows of them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rotbench.datasets.records import Dataset, Notes
from rotbench.evaluation.staging import Staging
from rotbench.geometry import around_circle, random_angle
from rotbench.methods.spec import MethodSpec, Pool
from rotbench.training.inputs import Item, Picture

_HELD_OUT_SHARE, _MOST_HELD_OUT, _FEWEST_PHOTOS = 0.1, 500, 20


@dataclass(frozen=True)
class Arm:
    """One head to train. Arms of one training share their images and the backbone's work."""

    out: Path
    method: str = "ours16"
    augment: int = 1
    """Each time, an image is shown at one of this many angles round the circle."""
    augment_boxes: str = "auto"
    seed: int = 0

    @property
    def pooled(self) -> tuple[float, ...]:
        return MethodSpec.parse(self.method).pooled

    def epoch(self, items: list[Item], number: int, mirror: bool) -> list[tuple[Picture, Pool]]:
        """Every item once, in an order and with choices that depend on the seed and epoch alone."""
        random = np.random.default_rng([self.seed, number])
        order = random.permutation(len(items))
        mirrored = (random.random(len(items)) < 0.5) & mirror
        frames = random.choice(around_circle(self.augment), len(items))
        pooled = self.pooled
        return [
            (Picture(items[index], is_mirrored), Pool(frame, pooled))
            for index, is_mirrored, frame in zip(
                order, mirrored.tolist(), frames.tolist(), strict=True
            )
        ]


def hold_out(dataset: Dataset) -> tuple[Dataset, Dataset]:
    """A training and a validation part, with all angles of a photo on one side.

    Too few photos to spare any are used for both.
    """
    photos = sorted({str(s.origin) for s in dataset.samples}, key=lambda id_: random_angle(-1, id_))
    if len(photos) < _FEWEST_PHOTOS:
        dataset.notes["images validated on as well, being too few to hold any out"] = len(photos)
        return dataset, dataset
    held = set(photos[: min(round(len(photos) * _HELD_OUT_SHARE), _MOST_HELD_OUT)])
    training, validation = (
        replace(dataset, samples=[s for s in dataset.samples if (str(s.origin) in held) == side])
        for side in (False, True)
    )
    return training, validation


def items_of(dataset: Dataset, staging: Staging, notes: Notes) -> list[Item]:
    return [
        Item(sample, angle, staging.labelled(sample, angle, notes))
        for sample in dataset.samples
        for angle in staging.angles_of(sample)
    ]


def level_copies(items: list[Item], staging: Staging) -> list[Item]:
    """Every third randomly turned image once more, at its nearest quarter turn.

    A random angle is never exactly level, and a head that has seen only blank corners and
    resampled pixels does badly on the level images that it will meet most.
    """
    turned = [item for item in items if item.source.angle is None and not staging.angles.fixed]
    angles = [(item.source, 90.0 * round(item.angle / 90)) for item in turned[3::3]]
    return [
        Item(source, angle, staging.labelled(source, angle, Notes())) for source, angle in angles
    ]
