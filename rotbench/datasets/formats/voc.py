"""PASCAL VOC's format: one XML file an image, and object masks where they exist."""

import re
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

import numpy as np
from defusedxml import DefusedXmlException, ElementTree
from PIL import Image

from rotbench.datasets import parsing
from rotbench.datasets.layout import (
    ImageFinder,
    child,
    folded,
    parts_of,
    split_in,
    split_of_folders,
)
from rotbench.datasets.records import Category, Dataset, Instance, Notes, Sample, Splits
from rotbench.errors import RotbenchError, raise_together
from rotbench.geometry import box_areas, box_iou, masks
from rotbench.geometry.boxes import bounds
from rotbench.images import is_image, opened, shown_size
from rotbench.system.files import (
    MAX_NESTING,
    atomic,
    opening_of,
    read_bytes,
    read_lines,
    walk,
    write_text,
)

CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
_SIDES = ("xmin", "ymin", "xmax", "ymax")
_IMAGE_TAGS = {"folder", "filename", "path", "size", "segmented", "object"}
_OBJECT_TAGS = {"name", "bndbox", "difficult", "polygon", "part"}
_VOID = 255
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def find(source: Path, files: list[Path], images: Path | None) -> Splits:
    if source.is_file() and source.resolve().parent.parent.name == "ImageSets":
        split, root = split_in(source.stem) or source.stem, source.resolve().parents[2]
        return {split: find(root, list(walk(root)), images)[split]}
    root = source if source.is_dir() else source.parent
    found = [path for path in files if path.suffix.lower() == ".xml"]
    if source.is_dir() and not any(re.search(rb"<annotation\b", opening_of(p)) for p in found):
        return {}
    lists = [
        path
        for path in files
        if path.suffix.lower() == ".txt" and path.parent.match("ImageSets/Main")
    ]
    # VOC also keeps a list for each class, such as `dog_train.txt`.
    lists = [path for path in lists if "_" not in path.stem] or lists
    groups: dict[str, list[Path]] = {}
    by_name = {folded(str(path.with_suffix(""))): path for path in found}
    for listing in lists if found else []:
        folder = child(listing.parents[2], "Annotations")
        entries = (Path(*parts_of(line)) for line in read_lines(listing) if line)
        names = dict.fromkeys(name.with_suffix("") if is_image(name) else name for name in entries)
        groups.setdefault(split_in(listing.stem) or listing.stem, []).extend(
            by_name.get(folded(str(folder / name)), folder / f"{name}.xml") for name in names
        )
    groups = {split: paths for split, paths in groups.items() if paths}
    for path in [] if groups else found:
        split = split_of_folders(path.relative_to(root).parts[:-1]) or "all"
        groups.setdefault(split, []).append(path)
    return {split: partial(_read, source, paths, images) for split, paths in groups.items()}


def _read(source: Path, paths: list[Path], images: Path | None) -> Dataset:
    problems, notes = parsing.Problems(), Notes()
    names: dict[str, int] = {}
    finders: dict[Path, ImageFinder] = {}
    samples, from_2007 = [], True
    stems_differ = len({path.stem for path in paths}) == len(paths)
    for path in paths:
        with problems.at(path):
            home = _home(path)
            if home not in finders:
                folders = [images] if images else [child(home, "JPEGImages"), home]
                finders[home] = ImageFinder(folders, images or home)
            tree = _parse(path)
            sample = _sample(tree, path, finders[home])
            if not stems_differ:
                sample.id = path.relative_to(source).with_suffix("").as_posix()
            for position, element in enumerate(tree.findall("object"), 1):
                with problems.at(path, f"object {position}"):
                    sample.instances.append(_instance(element, position, names))
            _attach_masks(sample, home / "SegmentationObject" / f"{path.stem}.png", notes)
            from_2007 &= "VOC2007" in (home.name, tree.findtext("folder"))
            samples.append(sample)
    raise_together(problems)
    ordered = list(CLASSES) if set(names) <= set(CLASSES) else sorted(names)
    new_index = [ordered.index(name) for name in names]
    for sample in samples:
        for instance in sample.instances:
            instance.category = new_index[instance.category]
    categories = [Category(index, name) for index, name in enumerate(ordered, 1)]
    protocol = "voc07" if from_2007 else "voc"
    return Dataset(source, "voc", categories, samples, protocol=protocol, notes=notes)


def _home(annotation: Path) -> Path:
    """The folder that holds this file's annotations, images and masks."""
    parents = annotation.absolute().parents
    named = (up.parent for up in parents[:3] if up.name.lower() in ("annotations", "labels"))
    return next(named, parents[0])


def _parse(path: Path) -> Element:
    try:
        tree = ElementTree.fromstring(read_bytes(path))
    except FileNotFoundError:
        raise RotbenchError("the split lists this file, but it is missing") from None
    except DefusedXmlException:
        raise RotbenchError("it declares XML entities, which are not expanded") from None
    except (ParseError, LookupError) as error:
        raise RotbenchError(f"not valid XML, or cut off: {error}") from None
    if tree.tag != "annotation":
        raise RotbenchError(f"expected PASCAL VOC's <annotation>, got <{tree.tag}>")
    return tree


def _sample(tree: Element, path: Path, finder: ImageFinder) -> Sample:
    # Files get renamed in pairs, which leaves <filename> stale, so the XML's own name is first.
    stated = (tree.findtext("filename") or path.stem).strip()
    image = finder(stated if Path(stated).stem == path.stem else path.stem)
    if not image.is_file():
        image = finder(stated)
    size = parsing.image_size(tree.findtext("size/width"), tree.findtext("size/height"))
    extra = _fields(tree, _IMAGE_TAGS)
    return Sample(path.stem, image, size or shown_size(image), [], extra, size is not None)


def _instance(element: Element, position: int, names: dict[str, int]) -> Instance:
    name = parsing.class_name(element.findtext("name"))
    box, mask = _box(element), None
    # Roboflow writes an outline as <polygon><x1/><y1/>...
    outline = {point.tag: point.text for point in element.findall("polygon/*")}
    if len(outline) >= 6 and "x1" in outline:
        tags = [f"{axis}{index + 1}" for index in range(len(outline) // 2) for axis in "xy"]
        mask = [np.reshape([parsing.number(outline[tag], tag) for tag in tags], (-1, 2))]
        mask = mask if masks.area(mask) > 0 else None
    area = float(box_areas(box)) if mask is None else masks.area(mask)
    difficult = parsing.flag(element.findtext("difficult"), "difficult")
    return Instance(
        position,
        names.setdefault(name, len(names)),
        box,
        area,
        mask,
        difficult=difficult,
        parts=tuple((part.findtext("name", ""), _box(part)) for part in element.findall("part")),
        extra=_fields(element, _OBJECT_TAGS),
    )


def _box(element: Element) -> np.ndarray:
    sides = [parsing.number(element.findtext(f"bndbox/{side}"), side) for side in _SIDES]
    return parsing.box(*(np.array(sides) - [1, 1, 0, 0]).tolist()).clip(0)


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
    for number, instance in enumerate(sample.instances[: _VOID - 1], 1):
        pixels = (indices == number).view(np.uint8)
        if not pixels.any():
            continue
        if box_iou(bounds(masks.pixel_hull(pixels))[None], instance.box[None]).item() == 0:
            notes["object masks left out for lying outside their box"] += 1
        else:
            instance.mask, instance.area = masks.encode(pixels), float(pixels.sum())


def image_folder(dataset: Dataset, is_alone: bool) -> Path:
    year = "2007" if dataset.protocol == "voc07" else "2012"
    return Path("VOCdevkit", f"VOC{year}", "JPEGImages")


def write(datasets: list[Dataset], root: Path) -> Notes:
    notes = Notes()
    for dataset in datasets:
        home = root / image_folder(dataset, len(datasets) == 1).parent
        for sample in dataset.samples:
            has_masks = any(instance.mask is not None for instance in sample.instances)
            tree = _tree(sample, dataset, home.name, has_masks)
            indent(tree, "\t")
            text = _NOT_XML.sub("\ufffd", tostring(tree, "unicode"))
            write_text(home / "Annotations" / f"{sample.path.stem}.xml", text + "\n")
            if has_masks:
                _write_masks(sample, home / "SegmentationObject" / f"{sample.path.stem}.png")
            for instance in sample.instances:
                notes["crowds written as difficult objects"] += instance.crowd
                notes["objects whose keypoints VOC cannot hold"] += instance.keypoints is not None
        split = dataset.split if split_in(dataset.split) or len(datasets) > 1 else "val"
        stems = "".join(f"{sample.path.stem}\n" for sample in dataset.samples)
        write_text(home / "ImageSets" / "Main" / f"{split}.txt", stems)
    return notes


def _tree(sample: Sample, dataset: Dataset, folder: str, has_masks: bool) -> Element:
    objects: list[dict[str, Any]] = []
    fields: dict[str, Any]
    for instance in sample.instances:
        fields = {"name": dataset.categories[instance.category].name, "pose": "Unspecified"}
        fields |= {"truncated": "0", **instance.extra}
        difficult = int(instance.difficult or instance.crowd)
        objects.append({**fields, "difficult": difficult, "bndbox": _sides(instance.box)})
        objects[-1]["part"] = [
            {"name": name, "bndbox": _sides(box)} for name, box in instance.parts
        ]
    width, height = sample.size
    fields = {"folder": folder, "filename": sample.path.name, **sample.extra}
    fields |= {"size": {"width": width, "height": height, "depth": 3}}
    tree = Element("annotation")
    _add_fields(tree, fields | {"segmented": int(has_masks), "object": objects})
    return tree


def _sides(box: np.ndarray) -> dict[str, int]:
    """Whole pixels, 1-based and inclusive, since many VOC readers take nothing else."""
    first = np.minimum(box[:2].round() + 1, np.ceil(box[2:]))
    last = np.maximum(box[2:].round(), first)
    return dict(zip(_SIDES, map(int, [*first, *last]), strict=True))


def _add_fields(parent: Element, fields: dict[str, Any]) -> None:
    for key, values in fields.items():
        tag = re.sub(r"^(?![A-Za-z_])|[^\w.-]", "_", key, flags=re.ASCII)
        for value in values if isinstance(values, list) else [values]:
            element = SubElement(parent, tag)
            if isinstance(value, dict):
                _add_fields(element, value)
            else:
                element.text = str(value)


def _write_masks(sample: Sample, path: Path) -> None:
    indices = np.zeros(sample.size[::-1], np.uint8)
    numbered = list(enumerate(sample.instances[: _VOID - 1], 1))
    # The smallest are drawn last, so that no mask hides another whole.
    for number, instance in sorted(numbered, key=lambda pair: -pair[1].area):
        if instance.mask is not None:
            indices[masks.decode(instance.mask, sample.size) > 0] = number
    image = Image.fromarray(indices)
    image.putpalette(bytes(index * step % 256 for index in range(256) for step in (97, 57, 173)))
    with atomic(path) as temporary:
        image.save(temporary, "png", compress_level=1)
