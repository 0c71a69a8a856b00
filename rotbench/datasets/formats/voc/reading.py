"""Reading PASCAL VOC's XML files and object masks."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import cv2
import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from rotbench.datasets import parsing
from rotbench.datasets.formats.voc.shapes import object_shape, upright_box
from rotbench.datasets.layout import (
    ImageFinder,
    child,
)
from rotbench.datasets.records import Category, Dataset, Instance, Notes, Sample
from rotbench.errors import RotbenchError, raise_together
from rotbench.geometry import box_areas, masks
from rotbench.images import opened, shown_size
from rotbench.system.files import (
    MAX_NESTING,
    read_bytes,
)

CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
_IMAGE_TAGS = {"folder", "filename", "path", "size", "segmented", "object"}
_OBJECT_TAGS = {"name", "bndbox", "difficult", "polygon", "robndbox", "part"}
VOID = 255
_NAME = re.compile(rb"<name\b.*?</name", re.DOTALL)


def read(
    source: Path,
    root: Path,
    paths: list[Path],
    all_paths: list[Path],
    images: Path | None,
    notes: Notes,
) -> Dataset:
    """The split that `paths` make up, with the classes of `all_paths`."""
    problems, notes = parsing.Problems(), notes.copy()
    names: dict[str, int] = {}
    finders: dict[Path, ImageFinder] = {}
    samples, homes, from_2007 = [], [], True
    stems_differ = len({path.stem for path in paths}) == len(paths)
    stems = {path.stem for path in all_paths}
    for path in paths:
        with problems.at(path):
            home = _home(path)
            if home not in finders:
                folders = [images] if images else [child(home, "JPEGImages"), home]
                finders[home] = ImageFinder(folders, images or home)
            tree = _parse(path)
            sample = _sample(tree, path, finders[home], stems)
            if not stems_differ:
                sample.id = path.relative_to(root).with_suffix("").as_posix()
            for position, element in enumerate(tree.findall("object"), 1):
                with problems.at(path, f"object {position}"):
                    sample.instances.append(_instance(element, position, names))
            _attach_masks(sample, home / "SegmentationObject" / f"{path.stem}.png", notes)
            from_2007 &= "VOC2007" in (home.name, tree.findtext("folder"))
            samples.append(sample)
            homes.append(home)
    raise_together(problems)
    for home, finder in finders.items():
        own = [sample for sample, its in zip(samples, homes, strict=True) if its == home]
        for sample, place in zip(own, finder.without_stand_ins([s.path for s in own]), strict=True):
            sample.path = place
    every_name = set(names) | _class_names(set(all_paths) - set(paths))
    ordered = list(CLASSES) if every_name <= set(CLASSES) else sorted(every_name)
    new_index = [ordered.index(name) for name in names]
    for sample in samples:
        for instance in sample.instances:
            instance.category = new_index[instance.category]
    categories = [Category(index, name) for index, name in enumerate(ordered, 1)]
    protocol = "voc07" if from_2007 else "voc"
    return Dataset(source, "voc", categories, samples, protocol=protocol, notes=notes)


def _class_names(paths: set[Path]) -> set[str]:
    """The classes in other splits' files. Only a file that may bring a new one is parsed."""
    names, seen = set[str](), set[tuple[bytes, ...]]()
    for path in paths:
        # A faulty file is reported when its own split is read.
        with suppress(RotbenchError, OSError):
            objects = read_bytes(path).replace(b"\0", b"").split(b"<object")[1:]
            spellings = {tuple(_NAME.findall(text)) for text in objects}
            if not spellings <= seen:
                elements = _parse(path).findall("object")
                names.update(parsing.class_name(item.findtext("name")) for item in elements)
                seen |= spellings
    return names


def _home(annotation: Path) -> Path:
    """The folder that holds this file's annotations, images and masks."""
    parents = annotation.absolute().parents
    named = (up.parent for up in parents[:3] if up.name.lower() in ("annotations", "labels"))
    return next(named, parents[0])


def _parse(path: Path) -> Element:
    if not path.is_file():
        raise RotbenchError("the split lists this file, but it is missing")
    content = read_bytes(path)
    try:
        tree = ElementTree.fromstring(content)
    except DefusedXmlException:
        raise RotbenchError("it declares XML entities, which are not expanded") from None
    except (ParseError, LookupError, ValueError) as error:
        if declared := re.match(rb"<\?xml[^>]*encoding=.(?!utf)([\w-]+)", content, re.IGNORECASE):
            raise RotbenchError(
                f"cannot read its encoding, {declared[1].decode()} ({error}); save it as UTF-8"
            ) from None
        if "\ufffd" in content.decode(errors="replace"):
            raise RotbenchError("its encoding is not UTF-8; save it as UTF-8") from None
        raise RotbenchError(f"not valid XML, or cut off: {error}") from None
    if tree.tag != "annotation":
        raise RotbenchError(f"expected PASCAL VOC's <annotation>, got <{tree.tag}>")
    return tree


def _sample(tree: Element, path: Path, finder: ImageFinder, stems: set[str]) -> Sample:
    # Files get renamed in pairs, which leaves <filename> stale, so the XML's own name is first.
    stated = (tree.findtext("filename") or path.stem).strip()
    image = finder(stated if Path(stated).stem == path.stem else path.stem)
    if not image.is_file() and Path(stated).stem not in stems:
        image = finder(stated)
    size = parsing.image_size(tree.findtext("size/width"), tree.findtext("size/height"))
    extra = _fields(tree, _IMAGE_TAGS)
    return Sample(path.stem, image, size or shown_size(image), [], extra, size is not None)


def _instance(element: Element, position: int, names: dict[str, int]) -> Instance:
    name = parsing.class_name(element.findtext("name"))
    box, polygon = object_shape(element)
    mask = [polygon] if polygon is not None and masks.area([polygon]) > 0 else None
    area = float(box_areas(box)) if mask is None else masks.area(mask)
    difficult = parsing.flag(element.findtext("difficult"), "difficult")
    parts = element.findall("part")
    return Instance(
        position,
        names.setdefault(name, len(names)),
        box,
        area,
        mask,
        difficult=difficult,
        parts=tuple((part.findtext("name", ""), upright_box(part)) for part in parts),
        extra=_fields(element, _OBJECT_TAGS),
    )


def _fields(element: Element, known: set[str], depth: int = 0) -> dict[str, Any]:
    """The other children as plain values, with a list for a tag that repeats."""
    if depth > MAX_NESTING:
        raise RotbenchError(f"nested deeper than the limit of {MAX_NESTING}")
    fields: dict[str, list[Any]] = {}
    for item in element:
        if item.tag not in known:
            value = _fields(item, set(), depth + 1) if len(item) else (item.text or "").strip()
            fields.setdefault(item.tag, []).append(value)
    return {tag: values if len(values) > 1 else values[0] for tag, values in fields.items()}


def _attach_masks(sample: Sample, path: Path, notes: Notes) -> None:
    if not path.exists():
        return
    with opened(path) as image:
        if image.mode not in "PL" or image.size != sample.size:
            notes["object masks left out for not being an indexed image of the right size"] += 1
            return
        indices = np.asarray(image)
    for number, instance in enumerate(sample.instances[: VOID - 1], 1):
        pixels = (indices == number).view(np.uint8)
        x, y, width, height = cv2.boundingRect(pixels)
        if not width:
            continue
        left, top, right, bottom = instance.box.tolist()
        if min(x + width, right) <= max(x, left) or min(y + height, bottom) <= max(y, top):
            notes["object masks left out for lying outside their box"] += 1
        else:
            instance.mask, instance.area = masks.encode(pixels), float(cv2.countNonZero(pixels))
