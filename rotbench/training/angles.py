"""At which angles each epoch shows the photos.

A picture is a photo turned, and perhaps mirrored, once. Its views 22.5 degrees apart serve as
further angles, and feature pooling has run the backbone on those already.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rotbench.datasets.records import Sample
from rotbench.evaluation.staging import Staging
from rotbench.geometry import around_circle, normalise, random_angle
from rotbench.methods.pooled_view import PooledView
from rotbench.training.settings import Arm

_VIEWS_A_PICTURE = 16
_EPOCHS_A_PICTURE = 8
# A random angle is never level, and a head that has not seen level images does badly on them.
_LEVEL_EVERY = 3
_ENOUGH_PICTURES = 200
_VALIDATION_IMAGES = 160


@dataclass(frozen=True)
class Picture:
    photo: int
    """Its place among the samples that the training reads."""
    angle: float
    is_mirrored: bool = False
    sample: Sample = field(compare=False, kw_only=True)


@dataclass(frozen=True)
class Example:
    """A head's input, before its features are computed."""

    picture: Picture
    view: PooledView
    augment_boxes: str | None = None
    """The rule that carries the picture's boxes to the view. None labels the photo afresh there."""


@dataclass(frozen=True)
class AnglePlan:
    staging: Staging
    mirror: bool
    pictures: int = 0
    """Of each photo. With none, it keeps the angles that `staging` gives it."""
    angles: int = 0
    """Through which each photo goes, over all its pictures."""

    def with_new_angles(self, photos: int, epochs: int, affordable: int) -> AnglePlan:
        """A new angle each epoch, up to so many as the cache can afford for each photo."""
        most = max(_LEVEL_EVERY, round(_ENOUGH_PICTURES / photos))
        pictures = min(max(1, round(epochs / _EPOCHS_A_PICTURE)), most)
        # If not even one angle fits, features are computed as they are needed, at any angle.
        angles = min(epochs, pictures * _VIEWS_A_PICTURE, affordable or epochs)
        return replace(self, pictures=min(pictures, angles), angles=angles)

    def images(self, samples: Sequence[Sample]) -> int:
        """How many an epoch shows."""
        return sum(len(self.staging.angles_of(sample)) for sample in samples)

    def epoch(
        self, samples: Sequence[Sample], arm: Arm, view: PooledView, number: int
    ) -> list[Example]:
        """Every image once, in an order and at angles that the seeds and `number` decide."""
        random = np.random.default_rng([arm.seed, number])
        if self.pictures:
            examples = [
                self._example(photo, sample, (number + photo) % self.angles, view)
                for photo, sample in enumerate(samples)
            ]
        else:
            examples = self._at_fixed_angles(samples, view, 0)
        order = random.permutation(len(examples)).tolist()
        mirrored = ((random.random(len(examples)) < 0.5) & self.mirror).tolist()
        augmented = random.choice(around_circle(arm.augment), len(examples)).tolist()
        shown = []
        for index, is_mirrored, turn in zip(order, mirrored, augmented, strict=True):
            example = examples[index]
            if not self.pictures:
                example = replace(
                    example, picture=replace(example.picture, is_mirrored=is_mirrored)
                )
            if arm.augment > 1:
                example = Example(example.picture, _at(view, turn), arm.augment_boxes)
            shown.append(example)
        return shown

    def validation(self, samples: Sequence[Sample], view: PooledView, first: int) -> list[Example]:
        """A few photos are shown at more angles. `first` is the number of the first photo."""
        if not self.pictures:
            return self._at_fixed_angles(samples, view, first)
        count = min(max(1, _VALIDATION_IMAGES // len(samples)), _VIEWS_A_PICTURE)
        once = replace(self, pictures=1, mirror=False)
        return [
            once._example(photo, sample, slot, view)
            for photo, sample in enumerate(samples, first)
            for slot in range(count)
        ]

    def _at_fixed_angles(
        self, samples: Sequence[Sample], view: PooledView, first: int
    ) -> list[Example]:
        return [
            Example(Picture(photo, angle, sample=sample), view)
            for photo, sample in enumerate(samples, first)
            for angle in self.staging.angles_of(sample)
        ]

    def _example(self, photo: int, sample: Sample, slot: int, view: PooledView) -> Example:
        visit, number = divmod(slot, self.pictures)
        is_mirrored = self.mirror and (photo // _LEVEL_EVERY + number) % 2 == 1
        if (photo + number) % _LEVEL_EVERY == _LEVEL_EVERY - 1:
            angle, turn = 0.0, 90.0 * (visit + photo // _LEVEL_EVERY)
        else:
            angle = random_angle(self.staging.angles.seed, f"{sample.id}/{number}")
            # Five steps at a time, so that the first few visits are spread round the circle.
            turn = 5 * visit * 360 / _VIEWS_A_PICTURE
        return Example(Picture(photo, angle, is_mirrored, sample=sample), _at(view, turn))


def _at(view: PooledView, angle: float) -> PooledView:
    """Quarter turns that give the head one and the same input are one view."""
    return replace(view, angle=normalise(angle % 90 if view.turns_upright else angle))
