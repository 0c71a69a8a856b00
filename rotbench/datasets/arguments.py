"""Checks on the values that the API is given, which the command line's parser makes for itself."""

import os
from collections.abc import Collection
from numbers import Integral
from pathlib import Path

from rotbench.errors import RotbenchError


def path(value: object, what: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise RotbenchError(f"{what}: expected a path, got {value!r:.60}")
    return Path(value)


def count(value: object, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise RotbenchError(f"{what}: expected a whole number from 1, got {value!r:.60}")
    return int(value)


def choice(value: object, choices: Collection[str], what: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise RotbenchError(f"{what}: expected one of {', '.join(choices)}, got {value!r:.60}")
    return value
