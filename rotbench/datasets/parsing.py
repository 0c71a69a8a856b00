"""Checks that every reader shares: numbers, flags, boxes, and a list of faulty records."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rotbench.errors import RotbenchError
from rotbench.geometry import Rotation, Size
from rotbench.geometry.boxes import outline
from rotbench.images import check_size
from rotbench.system.files import MAX_NESTING

MAX_MAGNITUDE = 1e12
FAULTS = KeyError, TypeError, ValueError, AttributeError, OverflowError
"""What reading a malformed record raises."""

_FLAGS = {"": False, "0": False, "false": False, "no": False, "none": False, "unspecified": False}
_FLAGS |= {"1": True, "true": True, "yes": True}


class Problems(list[str]):
    """One line for each faulty record, so that they can be reported together."""

    @contextmanager
    def at(self, place: object, record: object = "") -> Iterator[None]:
        try:
            yield
        except FAULTS as error:
            self.add(error, place, record)

    def add(self, error: Exception, place: object, record: object) -> None:
        if isinstance(error, KeyError):
            cause = f"{error} is missing"
        else:
            cause = str(error) if isinstance(error, RotbenchError) else f"malformed ({error})"
        self.append(": ".join(filter(None, [str(place), str(record), cause])))


def number(value: Any, what: str) -> float:
    try:
        result = float(value)
    except TypeError, ValueError:
        result = math.nan
    if not abs(result) < MAX_MAGNITUDE:
        raise RotbenchError(f"{what}: expected a finite number, got {value!r:.40}")
    return result


def numbers(values: Any, what: str, count: int) -> list[float]:
    if not isinstance(values, list) or len(values) != count:
        raise RotbenchError(f"{what}: expected {count} numbers, got {values!r:.60}")
    return [number(value, what) for value in values]


def flag(value: Any, what: str) -> bool:
    if not value:
        return False
    text = str(value).strip().lower().removesuffix(".0")
    if text not in _FLAGS:
        raise RotbenchError(f"{what}: expected 0 or 1, got {value!r:.40}")
    return _FLAGS[text]


def image_size(width: Any, height: Any) -> Size | None:
    """The annotated size, or None where the tool left it out or wrote zeros."""
    size = round(number(width or 0, "width")), round(number(height or 0, "height"))
    return check_size(size) if all(size) else None


def box(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    if right < left or bottom < top:
        raise RotbenchError(f"the box has a negative size, {right - left:g} x {bottom - top:g}")
    return np.array([left, top, right, bottom], float)


def turned_rectangle(box: np.ndarray, clockwise: float) -> np.ndarray:
    """The (4, 2) corners of a box that is turned about its centre, by so many degrees."""
    centre = tuple((box[:2] + box[2:]) / 2)
    return Rotation(-clockwise, (1, 1), (1, 1), centre, centre).points(outline(box, "corners"))


def centred_box(x: float, y: float, width: float, height: float) -> np.ndarray:
    return box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def class_name(value: Any) -> str:
    name = "" if value is None else str(value).replace("\0", "").strip()
    if not name:
        raise RotbenchError("its class name is empty")
    return name


def id_key(value: Any) -> str:
    """What 7, 7.0 and "7" have in common."""
    if type(value) is int:
        return str(value)
    if not isinstance(value, float | str):
        raise RotbenchError(f"expected a number or text as an id, got {value!r:.40}")
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()


def check_nesting(value: Any, depth: int = 0) -> None:
    if depth > MAX_NESTING:
        raise RotbenchError(f"nested deeper than the limit of {MAX_NESTING}")
    if isinstance(value, (dict, list)):
        for child in value.values() if isinstance(value, dict) else value:
            check_nesting(child, depth + 1)
