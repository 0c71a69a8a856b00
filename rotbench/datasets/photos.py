"""Which images are copies of one photo, so that none is on both sides of a score."""

import hashlib
import os
import re
from pathlib import Path

from rotbench.datasets.records import Dataset, Sample
from rotbench.images import JPEG_SUFFIXES
from rotbench.system.files import file_hash, fingerprint

_ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.[0-9A-Za-z]+")
_COMPRESSED = JPEG_SUFFIXES | {".png", ".webp"}
_BLOCK = 4096
_MARK_LENGTH = 16


def photo_marks(dataset: Dataset) -> list[frozenset[str]]:
    """Short strings for each sample, the same on any machine. Copies of a photo share one.

    Copies are the same bytes, Roboflow's `NAME.rf.HASH` files, and what `make-dataset` made of
    either. An absent file is known by its name and boxes, and has no mark if it has no boxes.
    """
    # Two projects may each have a `1_jpg`, so a name counts only beside the same classes.
    project = fingerprint(sorted(dataset.distinct_names))
    return [frozenset(sample.source_marks or _marks(sample, project)) for sample in dataset.samples]


def photo_ids(dataset: Dataset) -> list[str]:
    """An id for each sample, equal for copies: the least `str(sample.origin)` among them."""
    origins = [str(sample.origin) for sample in dataset.samples]
    parents = {origin: origin for origin in origins}

    def root(origin: str) -> str:
        while parents[origin] != origin:
            parents[origin] = parents[parents[origin]]
            origin = parents[origin]
        return origin

    first_with: dict[str, str] = {}
    for origin, marks in zip(origins, photo_marks(dataset), strict=True):
        for mark in marks:
            least, other = sorted([root(origin), root(first_with.setdefault(mark, origin))])
            parents[other] = least
    return [root(origin) for origin in origins]


def _marks(sample: Sample, project: str) -> list[str]:
    marks = []
    if copy := _ROBOFLOW_COPY.fullmatch(sample.path.stem):
        marks.append(fingerprint(project, copy[1]))
    try:
        marks.append(_content_hash(sample.path))
    except OSError:
        if sample.instances:
            marks.append(fingerprint(sample.path.name, sample.size, sample.boxes.tolist()))
    return [mark[:_MARK_LENGTH] for mark in marks]


def _content_hash(path: Path) -> str:
    """In a compressed file a change moves all that follows, so its length and ends are enough."""
    if path.suffix.lower() not in _COMPRESSED:
        return file_hash(path)
    with path.open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        digest = hashlib.sha256(str(size).encode())
        for start in (0, size // 2, max(0, size - _BLOCK)):
            file.seek(start)
            digest.update(file.read(_BLOCK))
    return digest.hexdigest()
