"""The points of a curve, each with its resamples."""

from collections.abc import Sequence

import numpy as np

from rotbench.datasets import Dataset
from rotbench.datasets.photos import photo_ids
from rotbench.datasets.results import Results
from rotbench.detections import MAX_DETECTIONS, Detections
from rotbench.metrics.ap import Evaluation
from rotbench.metrics.columns import Truth
from rotbench.metrics.curves import Angle, Curve, Point
from rotbench.metrics.means import headline, mean_of_known
from rotbench.system.files import fingerprint

DRAWS = 1000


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
