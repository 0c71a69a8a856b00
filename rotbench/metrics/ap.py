"""COCO's and PASCAL VOC's average precision: match once, then weigh the images at will."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rotbench.datasets import Dataset
from rotbench.detections import MAX_DETECTIONS, Detections
from rotbench.geometry import box_areas
from rotbench.metrics import kernels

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
        weights = np.ascontiguousarray(weights, np.int64)
        return 100 * kernels.average_precision(
            self.outcomes,
            self.images,
            self.class_starts,
            self.positives(weights),
            weights,
            _RECALLS[self.protocol],
        )

    @cached_property
    def class_ap(self) -> np.ndarray:
        """`METRICS` for each class, NaN for one that has no objects."""
        return headline(self.weighted_ap(np.ones((1, self.image_count)))[0])

    def metrics(self) -> dict[str, float]:
        return dict(zip(METRICS, mean_of_known(self.class_ap, 0).tolist(), strict=True))

    def recall(self, detections: float = np.inf) -> float:
        """COCO's average recall, with at most so many detections an image and class."""
        hits = (self.outcomes == kernels.TRUE).mean(axis=1) * (self.ranks < detections)
        totals = np.diff(np.concatenate([[0], hits.cumsum()])[self.class_starts])
        positives = self.positives(np.ones((1, self.image_count)))[0]
        return 100 * float(mean_of_known(totals / np.where(positives, positives, np.nan)))


class Evaluation:
    """One `Detections` for each sample of a dataset, laid out for matching."""

    def __init__(
        self, dataset: Dataset, detections: Sequence[Detections], limit: int = MAX_DETECTIONS
    ) -> None:
        self.protocol, self.limit = dataset.protocol, limit
        self.names = list(dict.fromkeys(dataset.names))
        self.image_count = count = len(dataset.samples)
        label_of = {name: label for label, name in enumerate(self.names)}

        objects = [item for sample in dataset.samples for item in sample.instances]
        images = np.repeat(np.arange(count), [len(sample.instances) for sample in dataset.samples])
        labels = np.array([label_of[dataset.categories[o.category].name] for o in objects], int)
        order = np.lexsort((images, labels))
        objects = [objects[index] for index in order]
        self._truth_images, self._truth_labels = images[order], labels[order]
        self._truth = np.array([item.box for item in objects], float).reshape(-1, 4)
        self._truth_areas = np.array([item.area for item in objects])
        self._crowd = np.array([item.crowd for item in objects], bool)
        self._difficult = np.array([item.difficult for item in objects], bool)

        found = Detections.join(detections)
        images = np.repeat(np.arange(count), [len(part) for part in detections])
        labels = _labels(found.class_names, self.names)
        # One sort by score, and then stable sorts by small integers, which are much cheaper.
        # Equal scores fall to the lower image id, as in pycocotools.
        order = _by(_id_order(dataset)[images], np.flatnonzero(labels >= 0))
        order = _by(labels, order[np.argsort(-found.scores[order], kind="stable")])
        groups, grouped = labels * count + images, _by(images, order)
        starts = np.diff(groups[grouped], prepend=-1) != 0
        places = np.arange(len(grouped))
        ranks = np.zeros(len(found), int)
        ranks[grouped] = places - np.maximum.accumulate(places * starts)
        order = order[ranks[order] < limit]
        self._ranks = ranks[order]
        self._found, self._images = found.xyxy[order], images[order]
        self._class_starts = np.searchsorted(labels[order], np.arange(len(self.names) + 1))
        truth_groups = self._truth_labels * count + self._truth_images
        self._first = np.searchsorted(truth_groups, groups[order], "left")
        self._last = np.searchsorted(truth_groups, groups[order], "right")

    def match(self, areas: tuple[float, float] = (0, np.inf), protocol: str = "") -> Matches:
        """Match under the dataset's own protocol, counting objects whose area is in `areas`."""

        def outside(values: np.ndarray) -> np.ndarray:
            return (values < areas[0]) | (values > areas[1])

        protocol = protocol or self.protocol
        ignored = self._crowd | self._difficult | outside(self._truth_areas)
        outcomes = kernels.match(
            self._found,
            outside(box_areas(self._found).round(6)),
            self._first,
            self._last,
            self._truth,
            ignored,
            self._crowd,
            THRESHOLDS,
            protocol != "coco",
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
        own = self.match()
        coco = own if self.protocol == "coco" else self.match(protocol="coco")
        by_size = {size: self.match(areas, "coco") for size, areas in _AREAS.items()}
        return {
            **own.metrics(),
            **{f"AP{size}": matches.metrics()["mAP"] for size, matches in by_size.items()},
            **{f"AR{count}": coco.recall(count) for count in (1, 10, self.limit)},
            **{f"AR{size}": matches.recall() for size, matches in by_size.items()},
        }


def _labels(found: np.ndarray, names: list[str]) -> np.ndarray:
    """Each name's index in `names`, or -1."""
    known = np.array(names, str)
    order = np.argsort(known)
    nearest = order[np.searchsorted(known[order], found).clip(max=len(names) - 1)]
    return np.where(known[nearest] == found, nearest, -1)


def _by(keys: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`order`, stably sorted by these keys, in the narrowest type so that numpy counts them."""
    keys = keys[order]
    return order[np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")]


def _id_order(dataset: Dataset) -> np.ndarray:
    ids = [sample.id for sample in dataset.samples]
    return np.argsort(np.argsort(np.array(ids), kind="stable"))
