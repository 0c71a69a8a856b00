"""COCO's and PASCAL VOC's average precision: match once, then weigh the images at will."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rotbench.datasets import Dataset
from rotbench.datasets.results import Results
from rotbench.detections import MAX_DETECTIONS, Detections
from rotbench.metrics import kernels, precision
from rotbench.metrics.columns import Found, Truth
from rotbench.metrics.kernels import THRESHOLDS
from rotbench.metrics.means import METRICS, headline, mean_of_known
from rotbench.system.background import started
from rotbench.system.threads import in_threads, thread_count

_RECALL_STEPS = {"coco": 100, "voc07": 10, "voc": 0}
_ANY_AREA = (0, np.inf)
_AREAS = {"s": (0, 32**2), "m": (32**2, 96**2), "l": (96**2, np.inf)}
# More would leave cores idle, and fewer would walk the detections more often.
_DRAWS_AT_ONCE = 512


@dataclass(frozen=True)
class Matches:
    """Every detection's outcome, sorted by class and then by score."""

    hits: np.ndarray
    """A bit for each of `THRESHOLDS`, from the lowest, set where it is a true positive."""
    ignored: np.ndarray
    """The same for where it counts neither way."""
    images: np.ndarray
    class_starts: np.ndarray
    ranks: np.ndarray
    """Each detection's place among those of its image and class."""
    truth_images: np.ndarray
    truth_labels: np.ndarray
    image_count: int
    protocol: str

    def weighted_ap(self, weights: np.ndarray) -> np.ndarray:
        """AP in percent as (draws, classes, thresholds), for image counts of (draws, images)."""
        classes, steps = len(self.class_starts) - 1, _RECALL_STEPS[self.protocol]
        narrowest = np.min_scalar_type(int(weights.max(initial=0)))

        def part(first: int) -> np.ndarray:
            counts = np.ascontiguousarray(weights[first : first + _DRAWS_AT_ONCE].T, narrowest)
            objects = precision.count_objects(self.truth_images, self.truth_labels, classes, counts)
            return precision.average_precision(
                self.hits, self.ignored, self.images, self.class_starts, objects, counts, steps
            )

        parts = in_threads(part, range(0, len(weights), _DRAWS_AT_ONCE))
        return 100 * np.concatenate(parts, axis=-1).transpose(2, 0, 1)

    @cached_property
    def class_ap(self) -> np.ndarray:
        """`METRICS` for each class, NaN for one that has no objects."""
        return headline(self.weighted_ap(np.ones((1, self.image_count)))[0])

    def metrics(self) -> dict[str, float]:
        return dict(zip(METRICS, mean_of_known(self.class_ap, 0).tolist(), strict=True))

    def recall(self, detections: float = np.inf) -> float:
        """COCO's average recall, with at most so many detections an image and class."""
        rows = np.flatnonzero((self.hits > 0) & (self.ranks < detections))
        running = np.append(0, np.bitwise_count(self.hits[rows]).cumsum(dtype=int))
        totals = np.diff(running[np.searchsorted(rows, self.class_starts)]) / len(THRESHOLDS)
        objects = np.bincount(self.truth_labels, minlength=len(totals))
        return 100 * float(mean_of_known(totals / np.where(objects, objects, np.nan)))


class Evaluation:
    """The detections in a dataset's samples, laid out for matching."""

    def __init__(
        self,
        dataset: Dataset,
        found: Results | Sequence[Detections],
        limit: int = MAX_DETECTIONS,
        truth: Truth | None = None,
    ) -> None:
        """`truth` is `Truth.of(dataset)`, for a caller that scores the same labels many times."""
        found = found if isinstance(found, Results) else Results.of(dataset, found)
        self.protocol, self.limit, self.names = dataset.protocol, limit, found.names
        self.image_count = count = len(dataset.samples)
        ranked = started(_best_first, found, [sample.id for sample in dataset.samples])
        self._truth = Truth.of(dataset) if truth is None else truth
        self._found, self._images = Found.of(found, dataset.iou), found.samples
        self._by_class, self._class_starts = kernels.grouped(
            ranked.result(), found.labels, len(self.names)
        )
        by_image, starts = kernels.grouped(self._by_class, found.samples, count)
        self._shares = np.split(by_image, starts[:: count // thread_count() + 1][1:])

    def match(self) -> Matches:
        """Match under the dataset's own protocol."""
        return self._match([_ANY_AREA], self.protocol)[0]

    def _match(self, area_ranges: list[tuple[float, float]], protocol: str) -> list[Matches]:
        """The matches for each range, counting only the objects whose area is in it."""
        truth, ranges = self._truth, np.array(area_ranges, float)
        ranks = np.empty(len(self._images), np.int32)
        hits, ignored = np.empty((2, len(ranges), len(ranks)), np.uint16)

        def match_share(rows: np.ndarray) -> None:
            rules = ranges, self.limit, protocol != "coco"
            kernels.match(rows, self._found, truth, *rules, ranks, hits, ignored)

        in_threads(match_share, self._shares)
        order, class_starts, ranks = self._by_class, self._class_starts, ranks[self._by_class]
        if ranks.max(initial=0) >= self.limit:
            kept = np.flatnonzero(ranks < self.limit)
            order, class_starts, ranks = order[kept], kept.searchsorted(class_starts), ranks[kept]
        images = self._images[order]

        def collect(index: int) -> Matches:
            counts = (truth.areas >= ranges[index, 0]) & (truth.areas <= ranges[index, 1])
            counts &= ~(truth.crowd | truth.difficult)
            owners, labels = np.divmod(truth.groups[counts], len(self.names))
            outcomes = hits[index][order], ignored[index][order], images, class_starts, ranks
            return Matches(*outcomes, owners, labels, self.image_count, protocol)

        return in_threads(collect, range(len(ranges)))

    def metrics(self) -> dict[str, float]:
        """COCO's twelve figures in percent. On VOC data the first three are VOC's own."""
        coco, *sized = self._match([_ANY_AREA, *_AREAS.values()], "coco")
        own = coco if self.protocol == "coco" else self.match()
        overall, *ap = in_threads(Matches.metrics, [own, *sized])
        return {
            **overall,
            **{f"AP{size}": scores["mAP"] for size, scores in zip(_AREAS, ap, strict=True)},
            **{f"AR{count}": coco.recall(count) for count in (1, 10, self.limit)},
            **{f"AR{size}": part.recall() for size, part in zip(_AREAS, sized, strict=True)},
        }


def _best_first(found: Results, ids: list[int | str]) -> np.ndarray:
    """The rows that can be scored, by falling score. Ties go to the lower id, as in pycocotools."""
    id_order = np.argsort(np.argsort(np.array(ids), kind="stable"))
    rows = np.flatnonzero((found.labels >= 0) & (found.samples < len(ids)))
    rows, _ = kernels.grouped(rows, id_order.take(found.samples, mode="clip"), len(ids))
    # numpy's stable sort is slow unless little is out of order. Its plain one vectorises, so that
    # goes first, on integers that hold a score's leading bits and then its place.
    keys = 0.0 - found.scores[rows].astype(float)
    bits = keys.view(np.int64)
    bits = bits ^ (bits >> 63 & (2**63 - 1))
    places = 2 ** len(rows).bit_length() - 1
    order = np.sort(bits & ~places | np.arange(len(rows))) & places
    return rows[order[np.argsort(keys[order], kind="stable")]]
