"""Keeping the photos that a model was trained on out of its score."""

from collections.abc import Sequence
from dataclasses import replace

from rotbench.datasets import Dataset, Sample
from rotbench.datasets.photos import photo_marks
from rotbench.detector import Detector
from rotbench.errors import RotbenchError


def unseen_photos(
    dataset: Dataset, detectors: Sequence[Detector], is_split_named: bool
) -> tuple[Dataset, list[str]]:
    """The images that none of the detectors was trained on, and what to tell the user.

    A split that the user named is scored whole.
    """
    unseen = _unseen_samples(dataset, detectors)
    seen, total = len(dataset.samples) - len(unseen), len(dataset.samples)
    if not seen:
        return dataset, []
    if is_split_named:
        return dataset, [f"{seen} of these {total} images were trained on, so the scores flatter."]
    if not unseen:
        raise RotbenchError(
            f"{dataset.source}: the model was trained on all {total} of these images; score "
            f"others, or pass --split {dataset.split} to score them all the same"
        )
    note = f"Only the {len(unseen)} held-out images are scored: the other {seen} were trained on."
    return replace(dataset, samples=unseen), [note]


def count_seen(dataset: Dataset, detectors: Sequence[Detector]) -> int:
    return len(dataset.samples) - len(_unseen_samples(dataset, detectors))


def _unseen_samples(dataset: Dataset, detectors: Sequence[Detector]) -> list[Sample]:
    trained_on = frozenset().union(*(d.training.photo_marks for d in detectors if d.training))
    if not trained_on:
        return dataset.samples
    marks = photo_marks(dataset)
    return [s for s, own in zip(dataset.samples, marks, strict=True) if not own & trained_on]
