"""Accuracy by angle, with intervals from a paired bootstrap over images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rotbench.datasets import Dataset
from rotbench.datasets.photos import photo_ids
from rotbench.datasets.results import Results
from rotbench.detections import MAX_DETECTIONS, Detections
from rotbench.geometry import normalise
from rotbench.metrics.ap import Evaluation, headline, mean_of_known
from rotbench.metrics.columns import Truth
from rotbench.system.files import fingerprint

DRAWS = 1000
RANDOM = "random"

Angle = float | str
"""Degrees, or `RANDOM` for a set in which each image has its own."""


@dataclass
class Point:
    """The scores at one angle. Each array ends in an axis of mAP, AP50 and AP75, in percent."""

    angle: Angle
    images: int
    scores: np.ndarray
    class_scores: np.ndarray
    draws: np.ndarray
    """The scores on resampled images. Points on the same images have the same resamples."""


@dataclass(eq=False)
class Curve:
    """One model under one method."""

    model: str
    method: str
    classes: list[str]
    setting: str
    """Equal for curves on the same photos and angles, whose intervals can be paired."""
    points: list[Point] = field(default_factory=list)
    passes: float = np.nan
    """Backbone passes an image, were the method run alone."""
    seconds: float = np.nan
    angle_errors: list[float] = field(default_factory=list)
    label: str = ""
    """The user's name for this row, shown in place of the model and the method."""

    @property
    def by_angle(self) -> list[Point]:
        return [point for point in self.points if point.angle != RANDOM]

    @property
    def is_random(self) -> bool:
        """Whether each image has its own angle. `by_angle` then holds bins, if anything."""
        return any(point.angle == RANDOM for point in self.points)

    @property
    def is_upright_only(self) -> bool:
        """Whether nothing but angle 0 was run."""
        return len(self.points) == 1 and self.upright is not None

    @property
    def images(self) -> int:
        """How many images were scored at one angle, or at random angles."""
        return max(point.images for point in self.points)

    @property
    def worst(self) -> Point | None:
        """The angle or bin with the lowest mAP."""
        scored = [point for point in self.by_angle if not np.isnan(point.scores[0])]
        return min(scored, key=lambda point: point.scores[0], default=None)

    @property
    def upright(self) -> Point | None:
        return next((p for p in self.by_angle if normalise(float(p.angle)) == 0), None)

    @property
    def mean(self) -> Point:
        """The score at random angles if there is one, or else the mean over the angles."""
        return mean_point([p for p in self.points if p.angle == RANDOM] or self.points)


def comparable_sets(curves: Sequence[Curve]) -> list[list[Curve]]:
    """The curves in groups that share their photos and angles. Only a group can be ranked."""
    sets: dict[str, list[Curve]] = {}
    for curve in curves:
        sets.setdefault(curve.setting, []).append(curve)
    return list(sets.values())


def mean_point(points: Sequence[Point]) -> Point:
    return Point(
        "mean",
        points[0].images,
        mean_of_known(np.array([point.scores for point in points]), 0),
        mean_of_known(np.array([point.class_scores for point in points]), 0),
        mean_of_known(np.array([point.draws for point in points]), 0),
    )


def interval(estimate: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The 95% interval, as (low, high).

    Resampling drops rare classes and so lifts mAP; the draws are centred on the estimate for that.
    """
    spread = np.nan_to_num(draws - mean_of_known(draws, 0))
    return estimate + np.percentile(spread, [2.5, 97.5], axis=0)


def gain(point: Point, over: Point) -> tuple[float, float, float]:
    """The difference in mAP between two points on the same images, and its paired interval."""
    difference = point.scores[0] - over.scores[0]
    low, high = interval(difference, point.draws[:, 0] - over.draws[:, 0])
    return float(difference), float(low), float(high)


def stored_groups(dataset: Dataset, bin_width: float) -> dict[Angle, list[int]]:
    """The samples at each angle of a set that `make-dataset` wrote, or at 0 for any other."""
    if dataset.rotated is None:
        return {0.0: list(range(len(dataset.samples)))}
    angles = np.array([sample.angle for sample in dataset.samples])
    groups: dict[Angle, list[int]] = {}
    if dataset.rotated["angles"] == RANDOM:
        groups[RANDOM] = list(range(len(angles)))
        centres = np.round(angles / bin_width) * bin_width
        angles = np.where(centres >= 360, 0, centres).round(6)
        labels = {}
    else:
        labels = {normalise(angle): angle for angle in dataset.rotated["angles"]}
    for angle in np.unique(angles).tolist():
        groups[labels.get(angle, angle)] = np.flatnonzero(angles == angle).tolist()
    return groups


def subset(dataset: Dataset, rows: Sequence[int]) -> Dataset:
    return replace(dataset, samples=[dataset.samples[row] for row in rows])


class Scorer:
    """Scores parts of one dataset, always under the same resamples of its photos.

    Copies of a photo are drawn together, since they are not independent evidence.
    """

    def __init__(self, dataset: Dataset, limit: int = MAX_DETECTIONS, draws: int = DRAWS) -> None:
        origins = [str(sample.origin) for sample in dataset.samples]
        # Finding copies reads the image files, and a single draw is never used for an interval.
        photo_of = dict(zip(origins, photo_ids(dataset) if draws > 1 else origins, strict=True))
        columns = {photo: column for column, photo in enumerate(sorted(set(photo_of.values())))}
        self._columns = {origin: columns[photo] for origin, photo in photo_of.items()}
        shares = np.full(len(columns), 1 / len(columns))
        weights = np.random.default_rng(0).multinomial(len(columns), shares, draws)
        # Photo by photo and in bytes, as the kernel reads them.
        self._weights = np.ascontiguousarray(weights.T, np.min_scalar_type(weights.max()))
        self._limit, self._iou = limit, dataset.iou
        self._classes = dataset.distinct_names
        self._photos = [photo_of[origin] for origin in sorted(photo_of)]

    def curve(self, model: str, method: str, angles: object) -> Curve:
        """A curve with no points yet."""
        setting = self._photos, self._classes, angles, *([self._iou] if self._iou != "box" else [])
        return Curve(model, method, self._classes, fingerprint(*setting))

    def point(
        self,
        angle: Angle,
        part: Dataset,
        detections: Results | Sequence[Detections],
        truth: Truth | None = None,
    ) -> Point:
        """The scores of `part`, some of the dataset's samples at any angle, and their resamples.

        `truth` is as for `Evaluation`.
        """
        matches = Evaluation(part, detections, self._limit, truth).match()
        columns = [self._columns[str(sample.origin)] for sample in part.samples]
        weights = self._weights[columns].T
        draws = mean_of_known(headline(matches.weighted_ap(weights)), 1)
        scores = mean_of_known(matches.class_ap, 0)
        return Point(angle, len(part.samples), scores, matches.class_ap, draws)
