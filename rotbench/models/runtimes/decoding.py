"""What several runtimes need to read a network's output."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rotbench.detections import Detections, class_names_of
from rotbench.errors import RotbenchError
from rotbench.geometry import Size
from rotbench.geometry.boxes import centres_to_xyxy

SOFTMAX_TYPES = ("detr", "table-transformer", "yolos")
"""transformers' models whose last logit is "no object"."""
_MOST_CLASSES = 100_000


class UnknownLayout(RotbenchError):
    """An output is none of those that rotbench reads."""


def names_in_order(names: Any, count: int = 0) -> list[str]:
    """At least `count` class names, from a sequence or from a map of their indices.

    A gap is named by its number, so that what is found there is counted. "N/A" becomes "".
    """
    try:
        pairs = names.items() if hasattr(names, "items") else enumerate(names)
        by_index = {int(index): str(name) for index, name in pairs}
    except TypeError, ValueError:
        raise RotbenchError(f"expected class names by their index, got {names!r:.60}") from None
    count = max(count, max(by_index, default=-1) + 1)
    if count > _MOST_CLASSES:
        raise RotbenchError(f"expected at most {_MOST_CLASSES} classes, got the index {count - 1}")
    listed = [by_index.get(index, str(index)) for index in range(count)]
    return ["" if name == "N/A" else name for name in listed]


def check_finite(name: str, *outputs: np.ndarray) -> None:
    if not all(np.isfinite(output).all() for output in outputs):
        raise RotbenchError(f"{name}: its output is NaN; are its weights damaged?")


def cell_count(size: Size, largest_stride: int = 32) -> int:
    """The cells of an input of `size`, in maps whose strides double from 8."""
    strides = [stride for stride in (8, 16, 32, 64) if stride <= largest_stride]
    return sum((size[0] // stride) * (size[1] // stride) for stride in strides)


def with_cells(size: Size, count: int, stride: int = 32) -> Size:
    """`size`, grown until it has `count` cells: a network that picks so many fails on fewer."""
    width, height = size
    while cell_count((width, height), stride) < count:
        width, height = (width + stride, height) if width < height else (width, height + stride)
    return width, height


def from_queries(
    logits: np.ndarray,
    boxes: np.ndarray,
    size: Size,
    labels: Sequence[str],
    has_background: bool,
    limit: int,
) -> Detections:
    """From a DETR's (Q, C) logits, and its (Q, 4) centres and sizes as shares of `size`.

    With a background, the last logit is "no object" under a softmax. Otherwise each has a sigmoid.
    """
    if has_background:
        by_class = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))[:, :-1]
        queries, classes = np.arange(len(logits)), by_class.argmax(axis=1)
    else:
        by_class = np.exp(-np.logaddexp(0, -logits))
        best = np.argsort(-logits, axis=None, kind="stable")[:limit]
        queries, classes = np.divmod(best, logits.shape[1])
    xyxy = centres_to_xyxy(boxes[queries] * (size * 2))
    found = Detections(xyxy, by_class[queries, classes], class_names_of(classes, labels))
    return found[found.class_names != ""]
