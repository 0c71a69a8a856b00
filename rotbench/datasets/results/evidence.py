"""Whether detections were read as they were meant, judged by where the labelled objects are.

No file says that its score comes first or that its classes count from 1, and such a slip scores
near 0 like a poor model. Unlike a poor model, it is undone by one of a few known other readings.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from rotbench.datasets.records import Dataset, Instance
from rotbench.errors import RotbenchError
from rotbench.geometry.boxes import paired_iou

_IMAGES = 200
_OBJECTS = 30
_OVERLAP = 0.5
_UNUSED_COCO_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
_COCO_IDS = [id_ for id_ in range(1, 91) if id_ not in _UNUSED_COCO_IDS]
_ADVICE = "correct that, or pass --as-written"


class Evidence:
    """The most confident detections of some images, each paired with its image's objects."""

    def __init__(self, dataset: Dataset, samples: np.ndarray, scores: np.ndarray) -> None:
        """`samples` and `scores` are (N,): each detection's index in the dataset, and its rank."""
        order = np.argsort(samples, kind="stable")
        starts = np.searchsorted(samples[order], np.arange(len(dataset.samples) + 1))
        has_detections = np.flatnonzero(np.diff(starts)).tolist()
        usable = [index for index in has_detections if dataset.samples[index].instances]
        rows, pairs, objects = [np.zeros(0, int)], [np.zeros((2, 0), int)], list[Instance]()
        examined = 0
        for index in usable[:: len(usable) // _IMAGES + 1]:
            own, items = order[starts[index] : starts[index + 1]], dataset.samples[index].instances
            best = own[np.argsort(-scores[own], kind="stable")][: min(len(items), _OBJECTS)]
            every_pair = np.indices((len(best), len(items))).reshape(2, -1)
            pairs.append(every_pair + np.array([[examined], [len(objects)]]))
            rows.append(best)
            objects += items
            examined += len(best)
        self.rows = np.concatenate(rows)
        """The detections that are examined. Every method takes values for these alone."""
        self._owners, paired = np.concatenate(pairs, axis=1)
        self._boxes = np.array([item.box for item in objects]).reshape(-1, 4)[paired]
        self._categories = np.array([item.category for item in objects], int)[paired]
        self._dataset = dataset

    def overlaps(self, xyxy: np.ndarray) -> np.ndarray:
        """Each detection's best IoU with an object of any class."""
        best = np.zeros(len(self.rows))
        np.maximum.at(best, self._owners, paired_iou(xyxy[self._owners], self._boxes))
        return best

    def check_boxes(
        self, place: object, xyxy: np.ndarray, others: Mapping[str, np.ndarray], least: int
    ) -> None:
        """Refuse `xyxy` if one of the `others`, named by its cause, lands on far more objects."""

        def hits_of(boxes: np.ndarray) -> int:
            return int((self.overlaps(boxes) >= _OVERLAP).sum())

        as_read, hits = hits_of(xyxy), {cause: hits_of(boxes) for cause, boxes in others.items()}
        cause = max(hits, key=hits.__getitem__)
        if hits[cause] >= max(least, 2 * as_read + 1, 0.3 * len(self.rows)):
            raise self._refusal(place, cause, hits[cause], as_read)

    def check_classes(
        self, place: object, xyxy: np.ndarray, numbers: Sequence[str], known: Mapping[str, str]
    ) -> None:
        """Refuse the class `numbers` if they fit another numbering than `known`, number to name."""
        is_hit = paired_iou(xyxy[self._owners], self._boxes) >= _OVERLAP
        names, beneath = self._dataset.names, dict[int, set[str]]()
        owners, categories = self._owners[is_hit].tolist(), self._categories[is_hit].tolist()
        for owner, category in zip(owners, categories, strict=True):
            beneath.setdefault(owner, set()).add(names[category])

        def agreement(numbering: Mapping[str, str]) -> int:
            return sum(numbering.get(numbers[row]) in there for row, there in beneath.items())

        as_read, others = agreement(known), _numberings(known, self._dataset.used_names())
        hits = {cause: agreement(other) for cause, other in others.items()}
        cause = max(hits, key=hits.__getitem__)
        # One object with the wrong class is a model's mistake, unless its number is no class.
        least = 2 if all(number in known for number in numbers) else 1
        gain = hits[cause] - as_read
        if hits[cause] >= 0.75 * len(beneath) and gain >= max(least, 0.15 * len(beneath)):
            raise self._refusal(place, f"its class numbers {cause}", hits[cause], as_read)

    def _refusal(self, place: object, cause: str, hits: int, as_read: int) -> RotbenchError:
        return RotbenchError(
            f"{place}: it seems that {cause}: read so, {hits} of its {len(self.rows)} most "
            f"confident detections match an object, and as written {as_read}; {_ADVICE}"
        )


def _numberings(known: Mapping[str, str], used: list[str]) -> dict[str, dict[str, str]]:
    """The usual other ways of numbering the same classes, by a description of each."""
    numbered = sorted((int(key), name) for key, name in known.items() if key.isdecimal())
    names = [name for _, name in numbered] or list(known.values())
    numberings = {}
    for first in (0, 1):
        numberings[f"are class indices from {first}"] = list(enumerate(names, first))
    numberings["are one too high"] = [(number + 1, name) for number, name in numbered]
    numberings["are one too low"] = [(number - 1, name) for number, name in numbered]
    for first in (0, 1):
        numberings[f"follow the alphabet from {first}"] = list(enumerate(sorted(names), first))
        numberings[f"count from {first} over this split's classes"] = list(enumerate(used, first))
    if len(names) == len(_COCO_IDS):
        numberings["are COCO's ids, with their gaps"] = list(zip(_COCO_IDS, names, strict=True))
    return {
        cause: {str(number): name for number, name in pairs} for cause, pairs in numberings.items()
    }
