"""From a folder or an annotation file to one split, whatever the format."""

import logging
import re
from pathlib import Path

from rotbench.datasets import arguments
from rotbench.datasets.formats import known_formats
from rotbench.datasets.formats.base import AbsentSplit, Splits
from rotbench.datasets.layout import folded, split_in, usual_split
from rotbench.datasets.manifest import apply_manifest, find_manifest
from rotbench.datasets.records import Dataset, Selection
from rotbench.errors import RotbenchError, some
from rotbench.system.allocator import collector_paused
from rotbench.system.output import own_files

TESTING_SPLITS = ("val", "test")
TRAINING_SPLITS = ("train", "trainval")

_log = logging.getLogger(__name__)


def load_dataset(
    source: Path | str,
    split: str | None = None,
    *,
    images: Path | str | None = None,
    limit: int | None = None,
    prefer: tuple[str, ...] = TESTING_SPLITS,
) -> Dataset:
    """Read `split`, or else the first of `prefer` that exists, or else the only one.

    `source` is a folder or an annotation file in any of `FORMATS`, and `images` the folder of its
    images if they lie elsewhere. `limit` keeps the first so many photos, at all their angles.
    """
    source = arguments.path(source, "source")
    if not isinstance(split, str | None):
        raise RotbenchError(f"split: expected a name, got {split!r}")
    manifest = find_manifest(source)
    splits = _find_splits(source, images)
    written = manifest.get("splits") if manifest else None
    if len(splits) == 1 and isinstance(written, list) and len(written) == 1 and split not in splits:
        # A rotated set with one split keeps that split's name in its manifest alone.
        splits = {str(written[0]): reader for reader in splits.values()}
    name = _choose(source, list(splits), split, prefer)
    with collector_paused():
        dataset = splits[name]()
    if not dataset.samples:
        raise RotbenchError(f"{dataset.source}: its {name} split lists no images")
    dataset.split, dataset.selection = name, Selection(source, images, split is not None)
    if split is None:
        _check_default(source, dataset, prefer)
    else:
        _check_spelling(dataset, split)
    if manifest:
        apply_manifest(manifest, dataset)
    dataset.samples = [dataset.samples[row] for row in dataset.first_photos(limit)]
    if split is None and prefer == TESTING_SPLITS and split_in(name) in TRAINING_SPLITS:
        dataset.notes["images in a training split, read for want of any other"] = len(
            dataset.samples
        )
    return dataset


def as_dataset(dataset: Dataset | Path | str) -> Dataset:
    """A dataset as it is, or the default split of a source."""
    return dataset if isinstance(dataset, Dataset) else load_dataset(dataset)


def split_names(source: Path | str, images: Path | str | None = None) -> list[str]:
    """The splits of a source. An optional one that it names but lacks is left out, and logged."""
    names, splits = [], _find_splits(arguments.path(source, "source"), images)
    for name, reader in splits.items():
        if isinstance(reader, AbsentSplit) and reader.is_optional:
            _log.warning("note: left out the %s split: %s", name, reader.reason)
        else:
            names.append(name)
    return names or list(splits)


def _find_splits(source: Path, images: Path | str | None) -> Splits:
    images = None if images is None else arguments.path(images, "images")
    for path in filter(None, (source, images)):
        if not path.exists():
            raise RotbenchError(f"{path}: no such file or folder")
    files = own_files(source) if source.is_dir() else [source]
    formats = known_formats().values()
    for format in formats:
        if splits := format.find(source, files, images):
            return splits
    wanted = ", no ".join(format.description for format in formats)
    raise RotbenchError(f"{source}: found no {wanted}")


def _choose(source: Path, names: list[str], split: str | None, prefer: tuple[str, ...]) -> str:
    for wanted in prefer if split is None else (split, split_in(split)):
        fitting = [name for name in names if wanted and folded(name) == folded(wanted)]
        fitting = fitting or [name for name in names if wanted and split_in(name) == wanted]
        if len(fitting) > 1:
            raise RotbenchError(
                f"{source}: several splits fit; choose --split from {some(fitting)}"
            )
        if fitting:
            return fitting[0]
    if split is None and len(names) == 1:
        return names[0]
    lacking = f"split {split!r}" if split is not None else f"{prefer[0]} split"
    raise RotbenchError(f"{source}: has no {lacking}; choose --split from {some(names)}")


def _check_default(source: Path, dataset: Dataset, prefer: tuple[str, ...]) -> None:
    """The only split must not stand in for one whose images are there without their labels."""
    if not source.is_dir() or split_in(dataset.split) in (None, "trainval", *prefer):
        return
    for folder in sorted([*source.glob("*/"), *source.glob("images/*/")]):
        if usual_split(folder.name) == prefer[0] and own_files(folder):
            if any(sample.path.is_relative_to(folder) for sample in dataset.samples):
                continue
            raise RotbenchError(
                f"{source}: found no labels for {folder}; "
                f"add them, or ask for --split {dataset.split}"
            )


def _check_spelling(dataset: Dataset, split: str) -> None:
    """`val2014` and `val_small` must not quietly get `val2017`."""
    names = [dataset.split, dataset.source.name, *dataset.samples[0].path.parts[-4:-1]]
    spelled, wanted = folded("/".join(names)), folded(split)
    is_dated = re.search(r"\d", wanted) and re.search(rf"{split_in(wanted)}\d", spelled)
    if wanted not in spelled and (is_dated or not usual_split(wanted)):
        raise RotbenchError(f"{dataset.source}: is the {dataset.split} split, and not {split!r}")
