"""Running every row on every image and angle, with each distinct view computed once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save

from rotbench.datasets import Dataset, Sample
from rotbench.datasets.names import match_classes
from rotbench.detections import Detections
from rotbench.evaluation.rows import Row
from rotbench.evaluation.staging import Staging
from rotbench.geometry import normalise
from rotbench.methods.batching import BatchSize
from rotbench.methods.method import SCENES
from rotbench.methods.scaled_image import ScaledImage
from rotbench.methods.view_cache import Request, ViewCache, count_passes, detect_together
from rotbench.methods.views import Views
from rotbench.system.files import file_stamp, fingerprint, write_bytes
from rotbench.system.processes import my_share, progress
from rotbench.system.threads import ahead, preparing_threads

# Columns of the costs that are kept for each trial, which is one row of the sweep at one angle.
# The scene is an index into `SCENES`. Like the angle, it is NaN if the method gives none.
PASSES, SECONDS, ESTIMATED_ANGLE, UNMATCHED, SCENE = COST_COLUMNS = range(5)


class _Trial(NamedTuple):
    row: int
    place: int
    """Of its angle, among the image's."""
    quarter_turn: int


@dataclass(frozen=True)
class _Resampling:
    """An image at one angle and scale, and the trials that it serves."""

    sample: Sample
    read: Callable[[], np.ndarray]
    """The photo, decoded once for all of its resamplings."""
    angle: float
    resizing: tuple[float, bool]
    trials: list[_Trial]
    is_last: bool
    """Of its image."""


class _Planned(NamedTuple):
    """A resampling whose methods have said which views they want."""

    cache: ViewCache
    requests: list[Request]
    views: dict[_Trial, Views]
    is_last: bool


@dataclass(frozen=True)
class ImageResult:
    """Everything found in one image, packed, for trials numbered row by row."""

    found: np.ndarray
    """Box, score and class index; then, if any trial has them, the corners or else NaN."""
    starts: np.ndarray
    costs: np.ndarray

    def detections(self, trial: int, names: np.ndarray) -> Detections:
        rows = self.found[self.starts[trial] : self.starts[trial + 1]]
        is_oriented = rows[:, 6:].size and np.isfinite(rows[:, 6:]).all()
        corners = rows[:, 6:].reshape(-1, 4, 2) if is_oriented else None
        return Detections(rows[:, :4], rows[:, 4], names[rows[:, 5].astype(int)], corners=corners)


class Sweep:
    """Each image's result is a file in `folder`, so a lost process loses only what it was doing."""

    def __init__(
        self,
        dataset: Dataset,
        rows: Sequence[Row],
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
        todo = [index for index in mine if not self._path(index).exists()]
        results = zip(todo, self._compute(todo), strict=True)
        for index, result in progress(results, len(todo), "eval"):
            write_bytes(self._path(index), save(vars(result)))

    def stored_work_holds(self) -> bool:
        """Without fingerprints, the fullest stored result is computed again and compared."""
        done = [index for index in range(len(self.dataset.samples)) if self._path(index).exists()]
        if not done or all(row.is_identified for row in self.rows):
            return True
        index = max(done, key=lambda index: self._path(index).stat().st_size)
        then = load_file(self._path(index))["found"]
        [now] = (result.found for result in self._compute([index]))
        return then.shape == now.shape and np.allclose(then, now, atol=1e-4, equal_nan=True)

    def discard_stored_work(self) -> None:
        for path in self.folder.rglob("*.safetensors"):
            path.unlink()

    def results(self) -> list[ImageResult]:
        return [ImageResult(**load_file(self._path(i))) for i in range(len(self.dataset.samples))]

    def _path(self, index: int) -> Path:
        """Named by the image file's stamp too, so that only a replaced image is done again."""
        stamp = fingerprint(file_stamp(self.dataset.samples[index].path), len(COST_COLUMNS))
        return self.folder / f"{index}-{stamp}.safetensors"

    def _resamplings(self, index: int) -> Iterator[_Resampling]:
        sample = self.dataset.samples[index]
        trials = defaultdict(list)
        for place, angle in enumerate(map(normalise, self.staging.angles_of(sample))):
            # On `crop` a quarter turn cuts off other pixels, so there every angle stands alone.
            base = angle if self.staging.canvas == "crop" else normalise(angle % 90)
            size = self.staging.scaled_by(sample, self.staging.rotation(sample, angle))
            for number, row in enumerate(self.rows):
                resizing = row.scale(size), row.detector.antialias
                trials[base, resizing].append(_Trial(number, place, round(angle - base)))
        read = cache(sample.read)
        for count, ((base, resizing), served) in enumerate(trials.items(), 1):
            yield _Resampling(sample, read, base, resizing, served, count == len(trials))

    def _compute(self, indices: Iterable[int]) -> Iterator[ImageResult]:
        """Each image's result. On a GPU, the views of several images share their batches."""
        devices = (row.detector.device for row in self.rows)
        device = next((device for device in devices if device not in (None, "cpu")), None)
        resamplings = (one for index in indices for one in self._resamplings(index))
        prepared = ahead(self._resample, resamplings, preparing_threads(device))
        planned = (self._plan(*one) for one in prepared)
        batch_size, outcomes = BatchSize(), {}
        for window in batch_size.windows(planned, lambda one: count_passes(one.requests), device):
            detect_together([(one.cache, one.requests) for one in window], batch_size)
            for one in window:
                for trial, views in one.views.items():
                    outcomes[trial] = self._run_trial(self.rows[trial.row], views)
                if one.is_last:
                    yield _packed([outcomes.pop(trial) for trial in sorted(outcomes)])

    def _resample(self, resampling: _Resampling) -> tuple[_Resampling, ScaledImage]:
        rotation = self.staging.rotation(resampling.sample, resampling.angle)
        return resampling, ScaledImage(rotation.image(resampling.read()), *resampling.resizing)

    def _plan(self, resampling: _Resampling, image: ScaledImage) -> _Planned:
        planned = _Planned(ViewCache(image), [], {}, resampling.is_last)
        for trial in resampling.trials:
            row = self.rows[trial.row]
            planned.views[trial] = Views(planned.cache, row.detector, trial.quarter_turn)
            planned.requests.extend(row.method.requests(planned.views[trial]))
        return planned

    def _run_trial(self, row: Row, views: Views) -> tuple[np.ndarray, list[float]]:
        result = row.method.result(views)
        found = result.detections
        labels = np.array([self._label(name) for name in found.class_names.tolist()])
        corners = np.full((len(found), 8), np.nan) if found.corners is None else found.corners
        columns = [found.xyxy, found.scores, labels, corners.reshape(-1, 8)]
        packed = np.column_stack(columns).astype(np.float32)
        angle = np.nan if result.angle is None else result.angle
        scene = np.nan if result.scene is None else SCENES.index(result.scene)
        unmatched = int((labels < 0).sum())
        return packed[labels >= 0], [views.passes, views.seconds, angle, unmatched, scene]

    def _label(self, name: str) -> int:
        """The dataset's index for a model's class name, or -1."""
        if name not in self._labels:
            names = self.dataset.names
            match = match_classes([name], names, self.class_map).get(name)
            self._labels[name] = -1 if match is None else names.index(match)
        return self._labels[name]


def _packed(outcomes: list[tuple[np.ndarray, list[float]]]) -> ImageResult:
    found, costs = zip(*outcomes, strict=True)
    packed = np.concatenate(found)
    if np.isnan(packed[:, 6:]).all():
        packed = packed[:, :6].copy()
    return ImageResult(packed, np.cumsum([0, *map(len, found)]), np.array(costs))
