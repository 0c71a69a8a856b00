"""Accuracy by angle, with intervals from a paired bootstrap over images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rotbench.datasets import Dataset
from rotbench.geometry import normalise
from rotbench.metrics.means import mean_of_known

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
    scenes: dict[str, int] = field(default_factory=dict)
    """How many images, at all their angles, the method took for each kind of scene."""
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
