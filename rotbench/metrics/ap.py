"""COCO's and PASCAL VOC's average precision: match once, then weigh the images at will."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from rotbench.datasets import Dataset
from rotbench.datasets.results import Results
from rotbench.detections import MAX_DETECTIONS, Detections
from rotbench.geometry import box_areas
from rotbench.geometry.oriented import box_corners, clockwise, quadrilateral_areas
from rotbench.metrics import kernels
from rotbench.system.threads import in_threads, thread_count

THRESHOLDS = np.linspace(0.5, 0.95, 10)
METRICS = ("mAP", "AP50", "AP75")
_RECALLS = {"coco": np.linspace(0, 1, 101), "voc07": np.arange(11) / 10, "voc": np.zeros(0)}
_AREAS = {"s": (0, 32**2), "m": (32**2, 96**2), "l": (96**2, np.inf)}


def mean_of_known(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    """`np.nanmean`, with no warning where nothing is known."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / np.isfinite(values).sum(axis)


def headline(ap: np.ndarray) -> np.ndarray:
    """mAP, AP50 and AP75 along the last axis, from AP at each threshold."""
    return np.stack([ap.mean(axis=-1), ap[..., 0], ap[..., 5]], axis=-1)


@dataclass(frozen=True)
class Matches:
    """Every detection's outcome, sorted by class and then by score."""

    outcomes: np.ndarray
    images: np.ndarray
    class_starts: np.ndarray
    ranks: np.ndarray
    """Each detection's place among those of its image and class."""
    truth_images: np.ndarray
    truth_labels: np.ndarray
    image_count: int
    protocol: str

    def positives(self, weights: np.ndarray) -> np.ndarray:
        classes = len(self.class_starts) - 1
        counts = [
            np.bincount(self.truth_labels, row[self.truth_images], classes) for row in weights
        ]
        return np.array(counts, np.int64)

    def weighted_ap(self, weights: np.ndarray) -> np.ndarray:
        """AP in percent as (draws, classes, thresholds), for image counts of (draws, images)."""

        def part(rows: np.ndarray) -> np.ndarray:
            tables = self.outcomes, self.images, self.class_starts, self.positives(rows)
            return kernels.average_precision(*tables, rows, _RECALLS[self.protocol])

        weights = np.ascontiguousarray(weights, np.int64)
        parts = np.array_split(weights, min(len(weights), thread_count()))
        return 100 * np.concatenate(in_threads(part, parts))

    @cached_property
    def class_ap(self) -> np.ndarray:
        """`METRICS` for each class, NaN for one that has no objects."""
        return headline(self.weighted_ap(np.ones((1, self.image_count)))[0])

    def metrics(self) -> dict[str, float]:
        return dict(zip(METRICS, mean_of_known(self.class_ap, 0).tolist(), strict=True))

    def recall(self, detections: float = np.inf) -> float:
        """COCO's average recall, with at most so many detections an image and class."""
        counted = np.flatnonzero(self.outcomes.ravel() == kernels.TRUE) // len(THRESHOLDS)
        counted = counted[self.ranks[counted] < detections]
        totals = np.diff(np.searchsorted(counted, self.class_starts)) / len(THRESHOLDS)
        positives = self.positives(np.ones((1, self.image_count)))[0]
        return 100 * float(mean_of_known(totals / np.where(positives, positives, np.nan)))


class Evaluation:
    """The detections in a dataset's samples, laid out for matching."""

    def __init__(
        self, dataset: Dataset, found: Results | Sequence[Detections], limit: int = MAX_DETECTIONS
    ) -> None:
        found = found if isinstance(found, Results) else Results.of(dataset, found)
        self.protocol, self.limit, self.names = dataset.protocol, limit, found.names
        self.image_count = count = len(dataset.samples)
        label_of = {name: label for label, name in enumerate(self.names)}

        objects = [item for sample in dataset.samples for item in sample.instances]
        images = np.repeat(np.arange(count), [len(sample.instances) for sample in dataset.samples])
        labels = np.array([label_of[dataset.categories[o.category].name] for o in objects], int)
        order = np.lexsort((labels, images))
        objects = [objects[index] for index in order.tolist()]
        self._truth_images, self._truth_labels = images[order], labels[order]
        self._truth = np.array([item.box for item in objects], float).reshape(-1, 4)
        self._truth_areas = np.array([item.area for item in objects])
        self._crowd = np.array([item.crowd for item in objects], bool)
        self._difficult = np.array([item.difficult for item in objects], bool)

        images, labels = found.samples, found.labels
        # Stable sorts by small integers are cheap, so only each class is sorted by score.
        # Equal scores fall to the lower image id, as in pycocotools.
        order = np.flatnonzero((labels >= 0) & (images < count))
        order = _by(labels, _by(_id_order(dataset).take(images, mode="clip"), order))
        classes = np.split(order, np.searchsorted(labels[order], range(1, len(self.names))))
        order = np.concatenate([c[np.argsort(-found.scores[c], kind="stable")] for c in classes])
        grouped = _by(images, order)
        groups = (images * len(self.names) + labels)[grouped]
        places = np.arange(len(grouped))
        truth_groups = self._truth_images * len(self.names) + self._truth_labels
        ranks, first, last = np.zeros((3, len(images)), int)
        ranks[grouped] = places - np.maximum.accumulate(places * (np.diff(groups, prepend=-1) != 0))
        first[grouped], last[grouped] = np.searchsorted(truth_groups, [groups, groups + 1])
        order = order[ranks[order] < limit]
        self._ranks, self._first, self._last = ranks[order], first[order], last[order]
        self._found, self._images = found.xyxy.take(order, axis=0), images[order]
        self._found_areas = box_areas(self._found).round(6)
        self._found_corners = self._truth_corners = np.zeros((0, 4, 2))
        if dataset.iou == "oriented":
            corners = box_corners(found.xyxy) if found.corners is None else found.corners
            self._found_corners = np.ascontiguousarray(clockwise(corners[order]), float)
            self._found_areas = quadrilateral_areas(self._found_corners).round(6)
            self._truth_corners = clockwise(
                np.array([o.corners for o in objects], float).reshape(-1, 4, 2)
            )
        self._class_starts = np.searchsorted(labels[order], np.arange(len(self.names) + 1))

    def match(self, areas: tuple[float, float] = (0, np.inf), protocol: str = "") -> Matches:
        """Match under the dataset's own protocol, counting objects whose area is in `areas`."""

        def outside(values: np.ndarray) -> np.ndarray:
            return (values < areas[0]) | (values > areas[1])

        protocol = protocol or self.protocol
        ignored = self._crowd | self._difficult | outside(self._truth_areas)
        outcomes = kernels.match(
            self._found,
            outside(self._found_areas),
            self._first,
            self._last,
            self._truth,
            ignored,
            self._crowd,
            THRESHOLDS,
            protocol != "coco",
            self._found_corners,
            self._truth_corners,
        )
        truth = self._truth_images[~ignored], self._truth_labels[~ignored]
        return Matches(
            outcomes,
            self._images,
            self._class_starts,
            self._ranks,
            *truth,
            self.image_count,
            protocol,
        )

    def metrics(self) -> dict[str, float]:
        """COCO's twelve figures in percent. On VOC data the first three are VOC's own."""
        ranges = [(0, np.inf), *_AREAS.values()]
        coco, *sized = in_threads(partial(self.match, protocol="coco"), ranges)
        own = coco if self.protocol == "coco" else self.match()
        by_size = dict(zip(_AREAS, sized, strict=True))
        return {
            **own.metrics(),
            **{f"AP{size}": matches.metrics()["mAP"] for size, matches in by_size.items()},
            **{f"AR{count}": coco.recall(count) for count in (1, 10, self.limit)},
            **{f"AR{size}": matches.recall() for size, matches in by_size.items()},
        }


def _by(keys: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`order`, stably sorted by these keys, in the narrowest type so that numpy counts them."""
    keys = keys[order]
    return order[np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")]


def _id_order(dataset: Dataset) -> np.ndarray:
    ids = [sample.id for sample in dataset.samples]
    return np.argsort(np.argsort(np.array(ids), kind="stable"))
