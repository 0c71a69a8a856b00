"""The rows of a sweep: each model under each of its methods."""

from collections.abc import Mapping, Sequence
from itertools import chain, count
from typing import Any

from rotbench import acf
from rotbench.datasets import Dataset
from rotbench.datasets.names import match_classes
from rotbench.detections import Detector
from rotbench.errors import RotbenchError, some
from rotbench.methods.robust import Robust
from rotbench.methods.spec import MethodSpec

DEFAULT_METHODS = ("vanilla", "tta4")
Methods = str | Sequence[str] | None


def method_names(methods: Methods) -> list[str]:
    names = methods.split(",") if isinstance(methods, str) else methods or []
    return list(dict.fromkeys(name.strip() for name in names))


def check_methods(methods: Methods) -> None:
    """Find a mistyped method before any model is loaded."""
    for name in method_names(methods):
        if name not in acf.METHODS:
            MethodSpec.parse(name)


def make_rows(entries: Sequence[tuple[Detector, Methods]], **options: Any) -> list[Robust]:
    rows: list[Robust] = []
    kinds = {detector.own_methods for detector, _ in entries}
    for detector, methods in entries:
        names = method_names(methods or detector.trained_for or DEFAULT_METHODS)
        if len(kinds) > 1:
            # With ACF beside a network, each takes the methods that are meant for it.
            is_acf = bool(detector.own_methods)
            names = [name for name in names if (name in acf.METHODS) == is_acf] or names
        own = [Robust(detector, name, **options) for name in names]
        taken = {(row.name.casefold(), row.method_name) for row in rows}
        suffixes = chain([""], (f"-{number}" for number in count(2)))
        name = next(
            name
            for name in (detector.name + suffix for suffix in suffixes)
            if all((name.casefold(), row.method_name) not in taken for row in own)
        )
        for row in own:
            row.name = name
        rows += own
    return rows


def check_classes(
    rows: Sequence[Robust], dataset: Dataset, class_map: Mapping[str, str] | None
) -> list[str]:
    """Name the dataset's classes that a model lacks. It is an error to lack them all."""
    wanted, warnings = dataset.used_names(), []
    for name, classes in {row.name: row.classes for row in rows}.items():
        matched = set(match_classes(classes or (), dataset.names, class_map).values())
        lacking = [name for name in wanted if name not in matched] if classes else []
        if classes and lacking == wanted:
            raise RotbenchError(
                f"no class of {name} ({some(classes)}) matches the dataset's ({some(wanted)}); "
                f"pair them with --class-map, or fit a head with --tune or `rotbench train`"
            )
        if lacking:
            warnings.append(f"{name} lacks these classes, which score 0: {some(lacking, 20)}.")
    return warnings
