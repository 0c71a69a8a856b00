"""The plain annotations of a large COCO file, read and checked as columns.

A plain one has a box, an area and perhaps polygons, with nothing to correct, count or refuse.
Every other is handed back, for `reading` to treat as it would in a small file.
"""

import json
import re
from collections.abc import Iterator
from functools import cache
from itertools import chain, pairwise
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import asdict

from rotbench.datasets import parsing
from rotbench.datasets.records import Instance, Sample
from rotbench.system.background import started
from rotbench.system.compiled import kernel
from rotbench.system.json_numbers import read_point_lists

_LEAST_BOX = (-np.inf, -np.inf, 0, 0)
_NO_MASK = (b"[]", b"null")
_MEANINGFUL_EXTRAS = {"attributes", "difficult", "keypoints", "num_keypoints"}
_ANNOTATIONS = re.compile(rb'"annotations"\s*:\s*\[\s*(?=\{)')
_GLANCE = 2**20


class _Annotation(msgspec.Struct, gc=False, forbid_unknown_fields=True, kw_only=True):
    id: int | str
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    area: float = 0
    iscrowd: Literal[0, 1] = 0
    segmentation: msgspec.Raw = msgspec.Raw(b"null")


class _Document[Kind](msgspec.Struct, forbid_unknown_fields=True):
    images: Any
    annotations: list[Kind]
    categories: Any
    info: Any = msgspec.UNSET
    licenses: Any = msgspec.UNSET


class Annotations:
    """A file's annotations. `extras` are their keys beyond those of `_Annotation`."""

    def __init__(self, records: list[_Annotation], extras: list[str]) -> None:
        self._records, self._extras = records, extras
        # They are parsed while the caller finds the images.
        self._polygons = started(_read_polygons, [record.segmentation for record in records])

    def add_plain(
        self, samples: dict[str, Sample], categories: dict[str, int]
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Add each plain one to its sample, and yield each other, with its position, in turn."""
        records, extras = self._records, self._extras
        numbers = chain.from_iterable([record.bbox for record in records])
        boxes = np.fromiter(numbers, float, 4 * len(records)).reshape(-1, 4)
        has_box = ((np.abs(boxes) < parsing.MAX_MAGNITUDE) & (boxes >= _LEAST_BOX)).all(axis=1)
        boxes[:, 2:] += boxes[:, :2]
        points, inner, outer, has_polygons = self._polygons.result()
        polygons = [points[start:stop] for start, stop in pairwise(inner.tolist())]
        sample_of = cache(lambda id_: samples.get(str(id_)))
        category_of = cache(lambda id_: categories.get(str(id_)))

        starts = outer.tolist()
        columns = zip(records, boxes, has_box.tolist(), has_polygons.tolist(), strict=True)
        for row, (record, box, is_plain, has_mask) in enumerate(columns):
            sample, category = sample_of(record.image_id), category_of(record.category_id)
            is_plain = is_plain and (has_mask or bytes(record.segmentation) in _NO_MASK)
            area = record.area
            if (
                not (is_plain and 0 < area < parsing.MAX_MAGNITUDE)
                or sample is None
                or category is None
            ):
                yield row, _as_dict(record)
                continue
            mask = polygons[starts[row] : starts[row + 1]] if has_mask else None
            item = Instance(record.id, category, box, area, mask, record.iscrowd == 1)
            for key in extras:
                item.extra[key] = getattr(record, key)
            sample.instances.append(item)


def _as_dict(record: _Annotation) -> dict[str, Any]:
    try:
        segmentation = msgspec.json.decode(record.segmentation)
    except msgspec.DecodeError, UnicodeError:
        # Such as a number that no float holds. `reading` then names the record.
        segmentation = [[np.nan]]
    return asdict(record) | {"bbox": list(record.bbox), "segmentation": segmentation}


def read_document(content: bytes) -> dict[str, Any] | None:
    """The file's JSON with `Annotations` in it; or None, unless it has the usual keys and types."""
    if not (start := _ANNOTATIONS.search(content)):
        return None
    try:
        opening = content[start.end() : start.end() + _GLANCE].decode(errors="replace")
        first, _ = json.JSONDecoder().raw_decode(opening)
        known = {*_Annotation.__struct_fields__, *_MEANINGFUL_EXTRAS}
        extras = [key for key in first if key not in known]
        fields = [(key, int | float | str | bool | None) for key in extras]
        kind: Any = msgspec.defstruct("Annotation", fields, bases=(_Annotation,))  # type: ignore
        document = asdict(msgspec.json.decode(content, type=_Document[kind]))
        document["annotations"] = Annotations(document["annotations"], extras)
    except (msgspec.DecodeError, RecursionError, *parsing.FAULTS):
        return None
    return {name: section for name, section in document.items() if section is not msgspec.UNSET}


def _read_polygons(texts: list[msgspec.Raw]) -> tuple[np.ndarray, ...]:
    lists = read_point_lists(texts)
    return *lists, _are_sound(*lists)


@kernel
def _are_sound(points: np.ndarray, inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """For each object, whether it has polygons, and each is beyond doubt finite and not flat."""
    are_sound = outer[1:] > outer[:-1]
    for item in range(len(are_sound)):
        for polygon in range(outer[item], outer[item + 1]):
            twice_area, squares, before = 0.0, 0.0, inner[polygon + 1] - 1
            for at in range(inner[polygon], inner[polygon + 1]):
                x, y = points[at, 0], points[at, 1]
                twice_area += points[before, 0] * y - points[before, 1] * x
                squares, before = squares + x * x + y * y, at
            # `masks.area` rounds to float32, which can flatten a sliver.
            is_sound = abs(twice_area) > 1e-6 * squares and 1 < squares < parsing.MAX_MAGNITUDE
            are_sound[item] &= is_sound
    return are_sound
