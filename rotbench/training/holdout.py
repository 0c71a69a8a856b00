"""Which photos train, which choose the weights, and which are left for `eval` to score."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from rotbench.datasets import Dataset
from rotbench.datasets.photos import photo_ids, photo_marks
from rotbench.geometry import random_angle

_SHARE, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.1, 3, 500
# Choosing weights on a handful would be chance, but any photo to score is better than none.
_FEWEST_TO_VALIDATE, _FEWEST_TO_RESERVE = 20, 5


@dataclass(frozen=True)
class Division:
    training: Dataset
    validation: Dataset | None = None
    chooses_weights: bool = False
    """Whether the weights that validate best are kept. If not, the last are."""
    description: str = "no validation, for want of photos to hold out"
    marks: frozenset[str] = frozenset()
    """Of the photos that shape the weights, apart from a split that the user named for that."""


def divide(
    dataset: Dataset,
    *,
    is_only_split: bool,
    named: Dataset | None = None,
    fallback: Dataset | None = None,
) -> Division:
    """Weights are chosen on `named`, or on held-out photos, but never on what `eval` will score.

    With too few photos to hold any out, `fallback` is only reported on.
    """
    reserved = validation = None
    dataset = _with_marks(dataset)
    if is_only_split:
        dataset, reserved = reserve(dataset)
    if named:
        validation, chooses, where = without(named, dataset), True, f"the {named.split} split"
        marks = marks_of(dataset)
    else:
        marks = marks_of(dataset)
        dataset, held = _hold_out(dataset, _FEWEST_TO_VALIDATE)
        validation, chooses, where = held, True, "held-out photos"
        if not held and (other := reserved or fallback):
            where = "held-out photos" if reserved else f"the {other.split} split"
            validation, chooses = without(other, dataset), False
    left = (
        f"; {len(reserved.samples)} other images are left for eval" if reserved and chooses else ""
    )
    if not (validation and validation.used_names()):
        return Division(dataset, marks=marks)
    verb = "weights chosen on" if chooses else "last weights kept, and reported on"
    description = f"{verb} {len(validation.samples)} images of {where}{left}"
    return Division(dataset, validation, chooses, description, marks)


def reserve(dataset: Dataset) -> tuple[Dataset, Dataset | None]:
    """What may be trained on, and what is left for `eval` to score."""
    return _hold_out(dataset, _FEWEST_TO_RESERVE)


def _hold_out(dataset: Dataset, fewest: int) -> tuple[Dataset, Dataset | None]:
    """The rest and a tenth, with all copies of a photo on one side. None if there are too few."""
    ids = photo_ids(dataset)
    photos = _shuffled(set(ids))
    if len(photos) < fewest:
        return dataset, None
    count = min(
        max(round(len(photos) * _SHARE), min(_FEWEST_HELD_OUT, len(photos) // 5)), _MOST_HELD_OUT
    )
    held = set(photos[:count])
    is_held = [photo in held for photo in ids]
    return _where(dataset, (not flag for flag in is_held)), _where(dataset, is_held)


def at_most(dataset: Dataset, images: int) -> Dataset:
    """A fixed random choice of the images that have objects, if there are more than `images`."""
    if len(dataset.samples) <= images:
        return dataset
    chosen = set(_shuffled(str(s.id) for s in dataset.samples if s.instances)[-images:])
    return _where(dataset, (str(sample.id) in chosen for sample in dataset.samples))


def without(dataset: Dataset, other: Dataset) -> Dataset:
    """The images that are no copy of one in `other`."""
    taken = marks_of(other)
    return _where(dataset, (not marks & taken for marks in photo_marks(dataset)))


def marks_of(dataset: Dataset) -> frozenset[str]:
    return frozenset().union(*photo_marks(dataset))


def _with_marks(dataset: Dataset) -> Dataset:
    """With each photo's marks in its record, so that its file is read only once for them."""
    pairs = zip(dataset.samples, photo_marks(dataset), strict=True)
    samples = [replace(sample, source_marks=tuple(sorted(marks))) for sample, marks in pairs]
    return replace(dataset, samples=samples)


def _shuffled(ids: Iterable[str]) -> list[str]:
    return sorted(ids, key=lambda id_: (random_angle(-1, id_), id_))


def _where(dataset: Dataset, flags: Iterable[bool]) -> Dataset:
    samples = [sample for sample, flag in zip(dataset.samples, flags, strict=True) if flag]
    return replace(dataset, samples=samples)
