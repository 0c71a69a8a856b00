"""The rows of a sweep: each model under each of its methods."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from rotbench.datasets import Dataset
from rotbench.datasets.names import match_classes
from rotbench.detector import Detector
from rotbench.errors import RotbenchError, some
from rotbench.evaluation.settings import EvalSettings
from rotbench.geometry import Size
from rotbench.methods import listed_methods
from rotbench.methods.method import Method, Unsuited
from rotbench.methods.robust import RobustDetector, method_for, refuse_unused

log = logging.getLogger(__name__)

DEFAULT_METHODS = ("vanilla", "tta4")


@dataclass(frozen=True)
class Row:
    """One line of the report."""

    model: str
    detector: Detector
    method: Method
    size: int | None = None
    """The long side, in pixels, to which images are scaled in place of the detector's own rule."""
    fills_input: bool = False
    """Whether each view is fitted to a fixed input by itself, and so has a scale of its own."""

    def scale(self, size: Size) -> float:
        if self.size:
            return self.size / max(size)
        if self.fills_input:
            return self.detector.scale(size)
        return self.detector.scale_at_any_angle(size)

    @property
    def is_identified(self) -> bool:
        """Whether its fingerprints vouch for a stored result."""
        return bool(self.detector.fingerprint and self.method.fingerprint)


def make_rows(
    entries: Sequence[tuple[Detector, Any]], methods: Any, settings: EvalSettings, boxes: str
) -> list[Row]:
    """`entries` are detectors with their own methods, or None for those in `methods` that suit.

    `boxes` is the labels' box rule.
    """
    rows: list[Row] = []
    shared = listed_methods(methods)
    refusals: dict[int, list[Unsuited]] = defaultdict(list)
    for detector, own_methods in entries:
        size, wanted = settings.size, listed_methods(own_methods)
        if isinstance(detector, RobustDetector):
            if wanted or (len(entries) == 1 and shared not in ([], ["vanilla"])):
                raise RotbenchError(
                    f"{detector.name} has the method {detector.method.name} already"
                )
            size, wanted, detector = size or detector.size, [detector.method], detector.detector
        default = [detector.training.method] if detector.training else DEFAULT_METHODS
        own: list[Row] = []
        for place, name in enumerate(wanted or shared or default):
            method = method_for(detector, name, settings, boxes)
            try:
                checked = method.check(detector)
            except Unsuited as refusal:
                if wanted or not shared:
                    raise
                refusals[place].append(refusal)
            else:
                own.append(Row(detector.name, checked, method, size, settings.resize_canvas))
        if not own:
            raise refusals[0][-1]
        rows += _named_apart(own, rows)
    for group in refusals.values():
        if len(group) == len(entries):
            raise group[0]
        log.info("Left out: %s", "; ".join(map(str, group)))
    refuse_unused(settings, [row.method for row in rows])
    if settings.names and len(settings.names) != len(rows):
        raise RotbenchError(f"--name: expected one for each of the {len(rows)} rows")
    return rows


def _named_apart(own: list[Row], earlier: list[Row]) -> list[Row]:
    """One model's rows, with a number after its name if an earlier row would look the same."""
    methods = [row.method.name for row in own]
    if len(set(methods)) < len(methods):
        raise RotbenchError(f"two methods have one name, in {some(methods, 20)}; set their `name`")
    taken = {row.model.casefold() for row in earlier if row.method.name in methods}
    name = own[0].model
    for number in count(2):
        if name.casefold() not in taken:
            break
        name = f"{own[0].model}-{number}"
    return [replace(row, model=name) for row in own]


def check_classes(
    rows: Sequence[Row], dataset: Dataset, class_map: Mapping[str, str] | None
) -> list[str]:
    """Name the dataset's classes that a model lacks. It is an error to lack them all."""
    wanted, warnings = dataset.used_names(), []
    for row in rows:
        classes = row.detector.classes
        matched = set(match_classes(classes or (), dataset.names, class_map).values())
        lacking = [name for name in wanted if name not in matched] if classes else []
        if classes and lacking == wanted:
            raise RotbenchError(
                f"no class of {row.model} ({some(classes)}) matches the dataset's "
                f"({some(wanted)}); pair them with --class-map, or fit a head with --tune or "
                f"`rotbench train`"
            )
        if lacking:
            warnings.append(f"{row.model} lacks these classes, which score 0: {some(lacking, 20)}.")
    return list(dict.fromkeys(warnings))
