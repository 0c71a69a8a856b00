"""Running every row on every image and angle, with each distinct view computed once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from rotbench.datasets import Dataset
from rotbench.datasets.names import match_classes
from rotbench.detections import Detections
from rotbench.evaluation.staging import Staging
from rotbench.geometry import normalise
from rotbench.methods.robust import Robust
from rotbench.methods.scene import Scene, Shot
from rotbench.methods.views import Views
from rotbench.models.runtimes.callables import CallableDetector
from rotbench.system.files import write_bytes
from rotbench.system.processes import my_share, progress
from rotbench.system.threads import prefetched

# Columns of what is kept for each shot, which is one row of the sweep at one angle.
PASSES, SECONDS, ESTIMATED_ANGLE, UNMATCHED = range(4)


@dataclass(frozen=True)
class _Setup:
    """One resampling of an image, and the rows and quarter turns that it serves."""

    index: int
    views: Views
    shots: list[tuple[int, int, int]]
    """Row, place among the image's angles, and quarter turn."""


@dataclass(frozen=True)
class ImageResult:
    """Everything found in one image, packed, for shots numbered row by row."""

    found: np.ndarray
    """Box, score and class index."""
    starts: np.ndarray
    costs: np.ndarray

    def detections(self, shot: int, names: np.ndarray) -> Detections:
        rows = self.found[self.starts[shot] : self.starts[shot + 1]]
        return Detections(rows[:, :4], rows[:, 4], names[rows[:, 5].astype(int)])


class Sweep:
    """Each image's result is a file in `folder`, so a lost process loses only its current image."""

    def __init__(
        self,
        dataset: Dataset,
        rows: Sequence[Robust],
        staging: Staging,
        folder: Path,
        class_map: Mapping[str, str] | None = None,
    ) -> None:
        self.dataset, self.rows, self.staging = dataset, rows, staging
        self.folder, self.class_map = folder, class_map
        self.names = np.array(dataset.names)
        self._labels: dict[str, int] = {}

    def run(self) -> None:
        """Do this process's share of the images that are not done."""
        mine = my_share(range(len(self.dataset.samples)))
        done = [index for index in mine if self._path(index).exists()]
        if done and not self._still_holds(done):
            done = []
        todo = sorted(set(mine) - set(done))
        for index in todo:
            self._path(index).unlink(missing_ok=True)
        setups = prefetched(setup for index in todo for setup in self._setups(index))
        for index, group in progress(groupby(setups, attrgetter("index")), len(todo), "eval"):
            write_bytes(self._path(index), save(vars(self._compute(group))))

    def _compute(self, setups: Iterable[_Setup]) -> ImageResult:
        shots = dict(result for setup in setups for result in self._shoot(setup))
        found, costs = zip(*(shots[key] for key in sorted(shots)), strict=True)
        return ImageResult(np.concatenate(found), np.cumsum([0, *map(len, found)]), np.array(costs))

    def _still_holds(self, done: list[int]) -> bool:
        """A callable's weights cannot be hashed, so its fullest stored result is tried again."""
        if not any(isinstance(row.detector, CallableDetector) for row in self.rows):
            return True
        index = max(done, key=lambda index: self._path(index).stat().st_size)
        then, now = load_file(self._path(index))["found"], self._compute(self._setups(index)).found
        return then.shape == now.shape and np.allclose(then, now, atol=1e-4)

    def results(self) -> list[ImageResult]:
        return [ImageResult(**load_file(self._path(i))) for i in range(len(self.dataset.samples))]

    def _path(self, index: int) -> Path:
        return self.folder / f"{index}.safetensors"

    def _setups(self, index: int) -> Iterator[_Setup]:
        sample = self.dataset.samples[index]
        plan = defaultdict(list)
        for place, angle in enumerate(map(normalise, self.staging.angles_of(sample))):
            # On `crop` a quarter turn cuts off other pixels, so there every angle stands alone.
            base = angle if self.staging.canvas == "crop" else normalise(angle % 90)
            size = self.staging.scaled_by(sample, self.staging.rotation(sample, angle))
            for number, row in enumerate(self.rows):
                plan[base, row.scale(size)].append((number, place, round(angle - base)))
        pixels = sample.read()
        for (base, scale), shots in plan.items():
            turned = self.staging.rotation(sample, base).image(pixels)
            yield _Setup(index, Views(turned, scale), shots)

    def _shoot(
        self, setup: _Setup
    ) -> Iterator[tuple[tuple[int, int], tuple[np.ndarray, list[float]]]]:
        scene = Scene(setup.views)
        shots = {
            (number, place): (self.rows[number], Shot(scene, self.rows[number].detector, turn))
            for number, place, turn in setup.shots
        }
        scene.run(request for row, shot in shots.values() for request in row.method.plan(shot))
        for key, (row, shot) in shots.items():
            outcome = row.method.run(shot)
            found = outcome.detections.best(row.detector.max_detections)
            labels = np.array([self._label(name) for name in found.class_names.tolist()])
            packed = np.column_stack([found.xyxy, found.scores, labels]).astype(np.float32)
            angle = np.nan if outcome.angle is None else outcome.angle
            yield key, (packed[labels >= 0], [shot.passes, shot.seconds, angle, (labels < 0).sum()])

    def _label(self, name: str) -> int:
        """The dataset's index for a model's class name, or -1."""
        if name not in self._labels:
            names = self.dataset.names
            match = match_classes([name], names, self.class_map).get(name)
            self._labels[name] = -1 if match is None else names.index(match)
        return self._labels[name]
