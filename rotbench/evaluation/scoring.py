"""From a finished sweep to curves."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rotbench.datasets import Dataset
from rotbench.datasets.records import Notes
from rotbench.detections import Detections
from rotbench.errors import RotbenchError
from rotbench.evaluation.sweep import ESTIMATED_ANGLE, PASSES, SECONDS, UNMATCHED, Sweep
from rotbench.geometry import signed
from rotbench.metrics.curves import RANDOM, Angle, Curve, Scorer, stored_groups, subset


@dataclass(frozen=True)
class AngleSlice:
    """The ground truth at one angle, and each row's detections on it."""

    angle: Angle
    truth: Dataset
    indices: list[int]
    """Where its samples are in the dataset that was swept."""
    detections: list[list[Detections]]


class Scoreboard:
    def __init__(self, sweep: Sweep, bin_width: float = 15) -> None:
        self.sweep, self.bin_width, self.results = sweep, bin_width, sweep.results()
        self.notes = Notes()
        dataset, rows = sweep.dataset, sweep.rows
        self._scorer = Scorer(dataset, max(row.detector.max_detections for row in rows))
        self._places = len(sweep.staging.angles_of(dataset.samples[0]))
        costs = np.array([result.costs for result in self.results])
        costs = costs.reshape(len(costs), len(rows), self._places, -1)
        true_angles = [np.add(sweep.staging.angles_of(s), s.angle or 0) for s in dataset.samples]
        self.curves: list[Curve] = []
        for number, row in enumerate(rows):
            own = costs[:, number]
            errors = np.abs(signed(own[..., ESTIMATED_ANGLE] - true_angles))
            curve = self._scorer.curve(row.model, row.method.name, np.ravel(true_angles).tolist())
            curve.passes, curve.seconds = own[..., [PASSES, SECONDS]].mean(axis=(0, 1)).tolist()
            curve.angle_errors = errors[np.isfinite(errors)].round(2).tolist()
            self.curves.append(curve)
            if (
                own[..., UNMATCHED].any()
                and row.detector.classes is None
                and not self._matched(number)
            ):
                raise RotbenchError(
                    f"{row.model}: none of the classes that it found is in the dataset; "
                    f"pair them with --class-map"
                )

    def _matched(self, number: int) -> bool:
        first, last = number * self._places, (number + 1) * self._places
        return any(result.starts[last] > result.starts[first] for result in self.results)

    def score(self) -> Iterator[AngleSlice]:
        """Add a point to every curve for each angle in turn, and hand over what it was made of."""
        for place, angle, indices, truth in self._truths():
            detections = [
                [
                    self.results[i].detections(number * self._places + place, self.sweep.names)
                    for i in indices
                ]
                for number in range(len(self.curves))
            ]
            for curve, found in zip(self.curves, detections, strict=True):
                curve.points.append(self._scorer.point(angle, truth, found))
            yield AngleSlice(angle, truth, indices, detections)

    def _truths(self) -> Iterator[tuple[int, Angle, list[int], Dataset]]:
        dataset, staging = self.sweep.dataset, self.sweep.staging
        if dataset.rotated is not None:
            for angle, indices in stored_groups(dataset, self.bin_width).items():
                yield 0, angle, indices, subset(dataset, indices)
            return
        labels: tuple[Angle, ...] = staging.angles.fixed or (RANDOM,)
        for place, angle in enumerate(labels):
            notes = Notes()
            samples = [
                staging.labelled(s, staging.angles_of(s)[place], notes) for s in dataset.samples
            ]
            # The count at the worst angle, so that no object is counted once for each.
            self.notes |= notes
            yield place, angle, list(range(len(samples))), replace(dataset, samples=samples)
