"""The table of dataset formats."""

import os

from rotbench.datasets.formats import coco, dota, voc, yolo
from rotbench.datasets.formats.base import Format
from rotbench.errors import RotbenchError
from rotbench.system.imports import import_users

FORMATS: dict[str, Format] = {
    format.name: format for format in (coco.FORMAT, voc.FORMAT, dota.FORMAT, yolo.FORMAT)
}
"""Every format by name, in the order in which they are tried on a source."""

_VARIABLE = "ROTBENCH_FORMATS"


def register_format(format: Format) -> None:
    """Add a format to `FORMATS`. It is tried before those that are already there."""
    if not isinstance(format, Format):
        raise RotbenchError(f"expected a rotbench.datasets.Format, got {format!r:.60}")
    if format.name not in FORMATS:
        earlier = dict(FORMATS)
        FORMATS.clear()
        FORMATS.update({format.name: format} | earlier)
    elif FORMATS[format.name] != format:
        raise RotbenchError(f"there is already a format called {format.name!r}")


def known_formats() -> dict[str, Format]:
    """`FORMATS`, with those that `ROTBENCH_FORMATS` lists as `py:MODULE:NAME`, with commas."""
    for name in filter(None, os.environ.get(_VARIABLE, "").split(",")):
        register_format(import_users(name.strip()))
    return FORMATS
