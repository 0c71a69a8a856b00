"""`model.json`, by which a trained folder describes itself."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rotbench.errors import RotbenchError
from rotbench.system.files import read_json, write_json
from rotbench.system.output import is_unfinished

DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
PHOTOS = "photos.json"
FORMAT_VERSION = 2
"""Version 2 may have a blend. Version 1 is the same without one."""


def read(folder: Path) -> dict[str, Any]:
    if is_unfinished(folder):
        raise RotbenchError(f"{folder}: unfinished; run the same `rotbench train` again to resume")
    if not (folder / DESCRIPTION).is_file():
        raise RotbenchError(f"{folder}: not a trained folder: it has no {DESCRIPTION}")
    described = read_json(folder / DESCRIPTION)
    if not isinstance(described, dict) or described.get("format") not in (1, FORMAT_VERSION):
        raise RotbenchError(f"{folder}: not a model of format 1 or 2; upgrade rotbench")
    if missing := sorted({"kind", "classes", "method", "boxes"} - set(described)):
        raise RotbenchError(f"{folder / DESCRIPTION}: {missing[0]!r} is missing")
    return described


def read_photo_marks(folder: Path) -> frozenset[str]:
    return frozenset(read_json(folder / PHOTOS) if (folder / PHOTOS).exists() else ())


def write_photo_marks(folder: Path, marks: Iterable[str]) -> None:
    write_json(folder / PHOTOS, sorted(marks))
