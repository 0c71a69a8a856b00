"""Ways to make a detector robust to rotation, and the table that names them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rotbench.errors import RotbenchError
from rotbench.system.imports import deferred

if TYPE_CHECKING:
    from rotbench.methods.method import Method, MethodOptions


@dataclass(frozen=True)
class MethodFamily:
    """The methods whose names match `pattern`, and how one is built from its name."""

    usage: str
    pattern: str
    build: Callable[[re.Match[str], MethodOptions], Method]


_POOLING = r"(?P<head>ours(?P<count>\d+)(@(?P<reach>\d+(\.\d+)?))?)(?P<untuned>-untuned)?"

METHODS = [
    MethodFamily("vanilla", r"vanilla(?P<tuned>-tuned)?", deferred("methods.tta:vanilla")),
    MethodFamily("ttaN", r"(vanilla\+)?tta(?P<tta>\d+)", deferred("methods.tta:tta")),
    MethodFamily(
        "oursN[@R][-untuned][+ttaM]",
        _POOLING + r"(\+tta(?P<tta>\d+))?",
        deferred("methods.feature_pooling:build"),
    ),
    MethodFamily("voteN", r"vote(?P<count>\d+)", deferred("methods.vote:build")),
    MethodFamily("radial", r"radial", deferred("methods.radial.method:build")),
    MethodFamily("steer", r"steer", deferred("methods.steer.method:build")),
    MethodFamily(
        "ACF's rotate, multimodel and smartN",
        r"rotate|multimodel|smart[1248]",
        deferred("methods.acf:build"),
    ),
    MethodFamily("py:MODULE:NAME", r"py:.*", deferred("methods.user:build")),
]


def method_usage() -> str:
    return ", ".join(family.usage for family in METHODS)


def listed_methods(methods: Any) -> list[Any]:
    """Each method once, from names joined by commas, one method, or a list of either."""
    if isinstance(methods, str):
        return list(dict.fromkeys(name.strip() for name in methods.split(",")))
    if not isinstance(methods, Sequence):
        return [] if methods is None else [methods]
    listed: list[Any] = []
    for method in methods:
        listed += [one for one in listed_methods(method) if one not in listed]
    return listed


def make_method(method: Any, options: MethodOptions | None = None) -> Method:
    """The method with this name, or a user's own `Method`, subclass or function."""
    from rotbench.methods.method import MethodOptions
    from rotbench.methods.user import as_method

    if not isinstance(method, str):
        return as_method(method)
    for family in METHODS:
        if match := re.fullmatch(family.pattern, method):
            return family.build(match, options or MethodOptions())
    raise RotbenchError(f"--method: expected {method_usage()}, got {method!r}")
