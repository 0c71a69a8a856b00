"""Writing PASCAL VOC's XML files, lists and object masks."""

import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
from PIL import Image

from rotbench.datasets.formats.voc.reading import VOID
from rotbench.datasets.formats.voc.shapes import SIDES
from rotbench.datasets.layout import split_in
from rotbench.datasets.records import Dataset, Notes, Sample
from rotbench.geometry import masks
from rotbench.system.files import atomic, write_text

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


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
    return dict(zip(SIDES, map(int, [*first, *last]), strict=True))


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
    numbered = list(enumerate(sample.instances[: VOID - 1], 1))
    # The smallest are drawn last, so that no mask hides another whole.
    for number, instance in sorted(numbered, key=lambda pair: -pair[1].area):
        if instance.mask is not None:
            indices[masks.decode(instance.mask, sample.size) > 0] = number
    image = Image.fromarray(indices)
    image.putpalette(bytes(index * step % 256 for index in range(256) for step in (97, 57, 173)))
    with atomic(path) as temporary:
        image.save(temporary, "png", compress_level=1)
