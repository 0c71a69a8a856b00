"""Detections for a whole dataset, as one table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rotbench.datasets.records import Dataset
from rotbench.detections import Detections

UNKNOWN_CLASS = "detections left out for a class that the dataset lacks"
ONLY_BOXES = "detections with masks, corners or keypoints, of which only boxes were scored"


@dataclass(frozen=True)
class Results:
    """Every sample's detections in one table, sample after sample."""

    samples: np.ndarray
    labels: np.ndarray
    """Indices into `names`, or -1 for a class that the dataset lacks."""
    xyxy: np.ndarray
    scores: np.ndarray
    names: list[str]

    @classmethod
    def of(cls, dataset: Dataset, detections: Sequence[Detections]) -> Self:
        found, names = Detections.join(detections), dataset.distinct_names
        known = np.array(names, str)
        order = np.argsort(known)
        nearest = order[np.searchsorted(known[order], found.class_names).clip(max=len(names) - 1)]
        labels = np.where(known[nearest] == found.class_names, nearest, -1)
        samples = np.repeat(np.arange(len(detections)), [len(part) for part in detections])
        return cls(samples, labels, found.xyxy, found.scores, names)

    def in_sample(self, index: int) -> Detections:
        rows = np.arange(*np.searchsorted(self.samples, [index, index + 1]))
        rows = rows[self.labels[rows] >= 0]
        return Detections(
            self.xyxy[rows], self.scores[rows], np.take(self.names, self.labels[rows])
        )

    def of_samples(self, kept: list[int]) -> "Results":
        """The detections in these samples, given in order, which are then numbered from 0."""
        rows = np.flatnonzero(np.isin(self.samples, kept))
        samples = np.searchsorted(kept, self.samples[rows])
        return Results(samples, self.labels[rows], self.xyxy[rows], self.scores[rows], self.names)
