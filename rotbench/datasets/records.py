"""A dataset in memory, whatever format it came from."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rotbench.datasets import arguments
from rotbench.errors import RotbenchError, raise_together
from rotbench.geometry import Size
from rotbench.geometry.masks import Mask
from rotbench.images import check_image, read_image
from rotbench.system.files import file_stamp, fingerprint

Notes = Counter[str]
"""How many things were dropped, clipped or substituted, by description."""


@dataclass(slots=True)
class Category:
    """A class: the id that results files call it by, its name, and its other fields."""

    id: int | str
    name: str
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Instance:
    """One annotated object. `category` is an index into the dataset's categories.

    `box` is (4,) `xyxy` in pixels from the image's top left corner, and `area` is in square pixels.
    `mask` is a list of (N, 2) polygons or a COCO RLE, and `keypoints` is (K, 3): x, y and COCO's
    visibility. A `crowd` or `difficult` object counts for nothing in a score.
    """

    id: int | str
    category: int
    box: np.ndarray
    area: float
    mask: Mask | None = None
    crowd: bool = False
    difficult: bool = False
    keypoints: np.ndarray | None = None
    parts: tuple[tuple[str, np.ndarray], ...] = ()
    extra: dict[str, Any] = field(default_factory=dict)
    corners: np.ndarray | None = None
    """(4, 2), where it is scored as an oriented box. Unlike its mask, they are never clipped."""


@dataclass(slots=True)
class Sample:
    """One image and its objects. `size` is width and height in pixels.

    A rotated one also knows its `angle`, in degrees counter-clockwise, and its source photo.
    """

    id: int | str
    path: Path
    size: Size
    instances: list[Instance] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
    size_is_annotated: bool = True
    angle: float | None = None
    source_id: int | str | None = None
    source_size: Size | None = None
    source_marks: tuple[str, ...] = ()

    @property
    def boxes(self) -> np.ndarray:
        """The objects' boxes, as (N, 4) `xyxy` in pixels."""
        return np.array([instance.box for instance in self.instances]).reshape(-1, 4)

    @property
    def corners(self) -> np.ndarray | None:
        """(N, 4, 2), if its objects are scored as oriented boxes."""
        corners = [item.corners for item in self.instances if item.corners is not None]
        return np.array(corners) if corners else None

    @property
    def origin(self) -> int | str:
        """The id of the photo that this image shows, at whatever angle."""
        return self.id if self.source_id is None else self.source_id

    def read(self) -> np.ndarray:
        """The picture, as (H, W, 3) RGB `uint8`."""
        return read_image(self.path, self.size)


@dataclass(frozen=True)
class Selection:
    """What `load_dataset` was asked for, by which the source's other splits can be found."""

    root: Path
    images: Path | str | None
    is_split_named: bool


@dataclass
class Dataset:
    """One split. `protocol` names its AP: `coco`, `voc07` or `voc`."""

    source: Path
    format: str
    categories: list[Category]
    samples: list[Sample]
    split: str = "all"
    protocol: str = "coco"
    extra: dict[str, Any] = field(default_factory=dict)
    notes: Notes = field(default_factory=Counter)
    rotated: dict[str, Any] | None = None
    """How `make-dataset` rotated it, if it did."""
    iou: str = "box"
    """`oriented` if every object has `corners`, and is matched by their polygon."""
    selection: Selection | None = None
    has_oriented_boxes: bool = False
    """Whether every shape had four corners before rotation, so that a cut one is to keep four."""

    @property
    def names(self) -> list[str]:
        return [category.name for category in self.categories]

    @property
    def distinct_names(self) -> list[str]:
        """Categories that share a name are scored as one class."""
        return list(dict.fromkeys(self.names))

    def used_names(self) -> list[str]:
        """The classes that have objects, in the dataset's order."""
        used = {instance.category for sample in self.samples for instance in sample.instances}
        return list(dict.fromkeys(self.categories[index].name for index in sorted(used)))

    def check_objects(self) -> None:
        """Refuse a set with nothing to score or train on."""
        objects = (item for sample in self.samples for item in sample.instances)
        if all(item.crowd or item.difficult for item in objects):
            held = "only crowds and difficult objects" if self.used_names() else "no objects"
            raise RotbenchError(
                f"{self.source}: its {self.split} split has {held}, so nothing to score or train on"
            )

    def first_photos(self, limit: int | None) -> list[int]:
        """The indices of the samples that show the first `limit` photos, at whatever angle."""
        if limit is None:
            return list(range(len(self.samples)))
        origins = list(dict.fromkeys(sample.origin for sample in self.samples))
        kept = set(origins[: arguments.count(limit, "limit")])
        return [row for row, sample in enumerate(self.samples) if sample.origin in kept]

    def summary(self) -> str:
        """One line that says which file and split was read, and how much it holds."""
        objects = sum(len(sample.instances) for sample in self.samples)
        return (
            f"Read {self.source} ({self.format}, split {self.split}): {len(self.samples)} images, "
            f"{objects} objects, {len(self.used_names())} classes"
        )

    def inputs(self) -> set[Path]:
        """The places that an output must not hold."""
        return {self.source, *(sample.path.parent for sample in self.samples)}

    def check_images(self) -> None:
        """Find missing and mismatched images before any long work starts."""
        problems, assumed = [], Notes()
        for sample in self.samples:
            try:
                annotated = sample.size if sample.size_is_annotated else None
                assumed.update(check_image(sample.path, annotated))
            except RotbenchError as error:
                problems.append(f"image {sample.id}: {error}")
        raise_together(problems)
        for note, count in assumed.items():
            self.notes[note] = count

    def annotation_hash(self) -> str:
        """A hash of the labels, the same wherever the files lie."""
        digest = hashlib.sha256(repr((self.categories, self.protocol)).encode())
        for sample in self.samples:
            digest.update(repr((sample.id, sample.path.name, sample.size, sample.angle)).encode())
            for item in sample.instances:
                digest.update(repr((item.category, item.area, item.crowd, item.difficult)).encode())
                digest.update(item.box.tobytes())
                if isinstance(item.mask, list):
                    digest.update(b"".join(piece.tobytes() for piece in item.mask))
                else:
                    digest.update(repr(item.mask).encode())
        return digest.hexdigest()[:24]

    def identity(self) -> str:
        """A hash that changes when a label or an image file does."""
        stamps = [file_stamp(sample.path) for sample in self.samples]
        return fingerprint(self.annotation_hash(), stamps)
