"""From a finished sweep to curves."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from rotbench.datasets import Dataset
from rotbench.datasets.records import Notes
from rotbench.datasets.results import Results
from rotbench.datasets.results.writing import ResultsWriter
from rotbench.detections import Detections
from rotbench.errors import RotbenchError
from rotbench.evaluation.spool import Spool
from rotbench.evaluation.sweep import (
    ESTIMATED_ANGLE,
    PASSES,
    SCENE,
    SECONDS,
    UNMATCHED,
    ImageResult,
    Sweep,
)
from rotbench.geometry import normalise, signed
from rotbench.methods.method import SCENES
from rotbench.metrics.columns import Truth
from rotbench.metrics.curves import RANDOM, Angle, Curve, Point, stored_groups, subset
from rotbench.metrics.scorer import Scorer
from rotbench.system.allocator import collector_paused
from rotbench.system.background import started
from rotbench.system.processes import progress
from rotbench.system.threads import ahead, thread_count

# Each holds one row's detections at one angle, and shares its resamples among the other cores.
_MOST_POINTS_AT_ONCE = 4


@dataclass(frozen=True)
class AngleSlice:
    """The images that make one point of each curve."""

    angle: Angle
    place: int
    """Of the angle, among those at which each image was run."""
    indices: list[int]
    """Of its samples, in the dataset that was swept."""
    is_bin: bool = False
    """Whether it is a part of the slice at random angles."""


class Scoreboard:
    """Scores a sweep's stored results, with only a few rows and angles in memory at a time."""

    def __init__(self, sweep: Sweep, bin_width: float = 15) -> None:
        self.sweep, self.notes = sweep, Notes()
        self.slices = _slices(sweep, bin_width)
        self.curves: list[Curve] = []
        dataset = sweep.dataset
        limit = max(row.detector.max_detections for row in sweep.rows)
        self._scorer = started(Scorer, dataset, limit)
        self._places = len(sweep.staging.angles_of(dataset.samples[0]))
        self._labels = np.array(list(map(dataset.distinct_names.index, dataset.names)))

    def score(self, file_of: Callable[[Curve, Angle], Path] | None = None) -> None:
        """Fill `curves`. The detections behind each point go to its file, as COCO results."""
        with tempfile.TemporaryFile(dir=self.sweep.folder) as file:
            spool = Spool(file)
            counts, costs = self._gather(spool)
            rows = range(len(self.sweep.rows))
            self.curves = [self._curve(row, counts[:, row], costs[:, row]) for row in rows]
            workers = min(thread_count(), _MOST_POINTS_AT_ONCE)
            points = ahead(lambda task: task(), self._tasks(spool, counts, file_of), workers)
            total = len(self.slices) * len(rows)
            for number, point in enumerate(progress(points, total, "scoring", "point")):
                self.curves[number % len(rows)].points.append(point)

    def detections(self, row: int, part: AngleSlice, index: int) -> Detections:
        """What a row found in one of the slice's images."""
        trial = row * self._places + part.place
        return self._result(part.indices[index]).detections(trial, self.sweep.names)

    @collector_paused()
    def labelled(self, part: AngleSlice) -> Dataset:
        """The slice's images, with their labels at its angle."""
        dataset, staging, notes = (
            subset(self.sweep.dataset, part.indices),
            self.sweep.staging,
            Notes(),
        )
        samples = [
            staging.labelled(sample, staging.angles_of(sample)[part.place], notes)
            for sample in dataset.samples
        ]
        # The count at the worst angle, so that no object is counted once for each.
        self.notes |= notes
        return replace(dataset, samples=samples)

    def _result(self, index: int) -> ImageResult:
        return ImageResult(**load_file(self.sweep._path(index)))

    def _gather(self, spool: Spool) -> tuple[np.ndarray, np.ndarray]:
        """Spool the detections by slice and row. Counts and costs are by image, row and place."""
        images, rows = len(self.sweep.dataset.samples), len(self.sweep.rows)
        slices_of, counts, costs = defaultdict(list), [], []
        for number, part in enumerate(self.slices):
            for index in part.indices:
                slices_of[index].append(number)
        for index in progress(range(images), images, "reading results"):
            result = self._result(index)
            starts = result.starts.tolist()
            for number in slices_of[index]:
                for row in range(rows):
                    trial = row * self._places + self.slices[number].place
                    spool.append((number, row), result.found[starts[trial] : starts[trial + 1]])
            counts.append(np.diff(result.starts))
            costs.append(result.costs)
        shape = images, rows, self._places
        return np.reshape(counts, shape), np.reshape(costs, (*shape, -1))

    def _curve(self, number: int, counts: np.ndarray, costs: np.ndarray) -> Curve:
        """A row's curve with no points yet."""
        row, staging = self.sweep.rows[number], self.sweep.staging
        if costs[..., UNMATCHED].any() and row.detector.classes is None and not counts.any():
            raise RotbenchError(
                f"{row.model}: none of the classes that it found is in the dataset; "
                f"pair them with --class-map"
            )
        samples = self.sweep.dataset.samples
        true_angles = np.array([staging.angles_of(sample) for sample in samples])
        true_angles = true_angles + np.array([[sample.angle or 0] for sample in samples])
        errors = np.abs(signed(costs[..., ESTIMATED_ANGLE] - true_angles))
        curve = self._scorer.result().curve(
            row.model, row.method.name, true_angles.ravel().tolist()
        )
        curve.passes, curve.seconds = costs[..., [PASSES, SECONDS]].mean(axis=(0, 1)).tolist()
        curve.angle_errors = errors[np.isfinite(errors)].round(2).tolist()
        for index, scene in enumerate(SCENES):
            if count := int((costs[..., SCENE] == index).sum()):
                curve.scenes[scene] = count
        return curve

    def _tasks(
        self, spool: Spool, counts: np.ndarray, file_of: Callable[[Curve, Angle], Path] | None
    ) -> Iterator[Callable[[], Point]]:
        """The work for each point, slice by slice and within each row by row."""
        for number, (part, truth) in enumerate(zip(self.slices, self._truths(), strict=True)):
            dataset = subset(self.sweep.dataset, part.indices)
            writer = ResultsWriter(dataset)
            for row, curve in enumerate(self.curves):
                write = None
                if file_of and not part.is_bin:
                    write = partial(writer.write, file_of(curve, part.angle))
                found = spool.read((number, row)), counts[part.indices, row, part.place]
                yield partial(self._point, part.angle, dataset, truth, *found, write)

    def _point(
        self,
        angle: Angle,
        dataset: Dataset,
        truth: Truth,
        packed: np.ndarray,
        counts: np.ndarray,
        write: Callable[[Results], None] | None,
    ) -> Point:
        """`packed` is as `ImageResult.found`, with so many rows for each image."""
        samples, labels = np.arange(len(counts)).repeat(counts), packed[:, 5].astype(int)
        xyxy, scores = packed[:, :4].astype(float), packed[:, 4].astype(float)
        if not (np.isfinite(xyxy).all() and np.isfinite(scores).all()):
            raise RotbenchError("detections: expected finite boxes and scores, got NaN or infinity")
        corners = packed[:, 6:].astype(float).reshape(-1, 4, 2) if packed[:, 6:].size else None
        found = Results(
            samples, self._labels[labels], xyxy, scores, dataset.distinct_names, corners
        )
        if write:
            write(found)
        return self._scorer.result().point(angle, dataset, found, truth)

    def _truths(self) -> Iterator[Truth]:
        """Each slice's objects. Labels are turned once for angles that are quarter turns apart."""
        dataset, staging = self.sweep.dataset, self.sweep.staging
        earlier: dict[float, tuple[float, Truth, np.ndarray]] = {}
        for part in self.slices:
            # On `crop` a quarter turn cuts off other pixels.
            if dataset.rotated or isinstance(part.angle, str) or staging.canvas == "crop":
                yield Truth.of(self.labelled(part))
                continue
            base = normalise(normalise(part.angle) % 90)
            if base not in earlier:
                labelled = self.labelled(part)
                sizes = np.array([sample.size for sample in labelled.samples])
                earlier[base] = part.angle, Truth.of(labelled), sizes
                del labelled
            angle, truth, sizes = earlier[base]
            for _ in range(round((part.angle - angle) / 90) % 4):
                truth = truth.quarter_turned(sizes, len(dataset.distinct_names))
                sizes = sizes[:, ::-1]
            yield truth


def _slices(sweep: Sweep, bin_width: float) -> list[AngleSlice]:
    dataset = sweep.dataset
    if dataset.rotated is None:
        angles: tuple[Angle, ...] = sweep.staging.angles.fixed or (RANDOM,)
        everything = list(range(len(dataset.samples)))
        return [AngleSlice(angle, place, everything) for place, angle in enumerate(angles)]
    is_random = dataset.rotated["angles"] == RANDOM
    return [
        AngleSlice(angle, 0, indices, is_random and angle != RANDOM)
        for angle, indices in stored_groups(dataset, bin_width).items()
    ]
