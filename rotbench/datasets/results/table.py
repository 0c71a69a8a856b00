"""Detections for a whole dataset, as one table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rotbench.datasets.records import Dataset
from rotbench.detections import Detections
from rotbench.geometry.oriented import box_corners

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
    corners: np.ndarray | None = None
    """(N, 4, 2) for oriented boxes, if there are any. NaN for a detection that has none."""

    @classmethod
    def of(cls, dataset: Dataset, detections: Sequence[Detections]) -> Self:
        found, names = Detections.join(detections), dataset.distinct_names
        known = np.array(names, str)
        order = np.argsort(known)
        nearest = order[np.searchsorted(known[order], found.class_names).clip(max=len(names) - 1)]
        labels = np.where(known[nearest] == found.class_names, nearest, -1)
        corners = None
        if any(part.corners is not None for part in detections):
            corners = np.concatenate(list(map(oriented_corners, detections)))
        samples = np.repeat(np.arange(len(detections)), [len(part) for part in detections])
        return cls(samples, labels, found.xyxy, found.scores, names, corners)

    def in_sample(self, index: int) -> Detections:
        rows = np.arange(*np.searchsorted(self.samples, [index, index + 1]))
        rows = rows[self.labels[rows] >= 0]
        names = np.take(self.names, self.labels[rows])
        return Detections(self.xyxy[rows], self.scores[rows], names, corners=self._corners(rows))

    def by_sample(self) -> Results:
        """The table in its proper order, from rows that came in any."""
        if (self.samples[1:] >= self.samples[:-1]).all():
            return self
        rows = np.argsort(self.samples, kind="stable")
        return self._taken(rows, self.samples[rows])

    def of_samples(self, kept: list[int]) -> Results:
        """The detections in these samples, given in order, which are then numbered from 0."""
        rows = np.flatnonzero(np.isin(self.samples, kept))
        return self._taken(rows, np.searchsorted(kept, self.samples[rows]))

    def _taken(self, rows: np.ndarray, samples: np.ndarray) -> Results:
        columns = self.labels[rows], self.xyxy.take(rows, axis=0), self.scores[rows]
        return Results(samples, *columns, self.names, self._corners(rows))

    def _corners(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.corners is None else self.corners[rows]


def oriented_corners(found: Detections) -> np.ndarray:
    """(N, 4, 2): the oriented boxes, for which upright ones stand in."""
    return box_corners(found.xyxy) if found.corners is None else found.corners
