"""The dataset that a job is given, and the other splits of its source."""

import logging
from dataclasses import replace
from pathlib import Path

from rotbench.datasets import Dataset, load_dataset, split_names
from rotbench.datasets.layout import split_in
from rotbench.datasets.load import TESTING_SPLITS
from rotbench.settings import SourceSettings

log = logging.getLogger(__name__)


def open_source(
    source: Dataset | Path | str, settings: SourceSettings, prefer: tuple[str, ...] = TESTING_SPLITS
) -> Dataset:
    """Read a path, or take a `Dataset` that is already loaded, and say what it holds."""
    if isinstance(source, Dataset):
        settings.refuse(("split", "images"), "the dataset is already loaded")
        samples = [source.samples[row] for row in source.first_photos(settings.limit)]
        dataset = replace(source, samples=samples, notes=source.notes.copy())
    else:
        dataset = load_dataset(
            source, settings.split, images=settings.images, limit=settings.limit, prefer=prefer
        )
    log.info(dataset.summary())
    return dataset


def log_notes(dataset: Dataset) -> None:
    for note, count in (+dataset.notes).items():
        log.info("note: %d %s", count, note)


def is_split_named(dataset: Dataset) -> bool:
    """Whether the user chose these very images, and did not leave it to a default."""
    return dataset.selection is None or dataset.selection.is_split_named


def other_split(dataset: Dataset, wanted: tuple[str, ...]) -> str | None:
    """The first of these splits that the dataset's source has, apart from its own."""
    if dataset.selection is None:
        return None
    names = split_names(dataset.selection.root, dataset.selection.images)
    others = {split_in(name): name for name in reversed(names) if name != dataset.split}
    return next((others[split] for split in wanted if split in others), None)


def open_split(dataset: Dataset, split: str, limit: int | None) -> Dataset:
    """Another split of the dataset's source."""
    root, images = dataset.source, None
    if dataset.selection:
        root, images = dataset.selection.root, dataset.selection.images
    return open_source(root, SourceSettings.of("a split", split=split, images=images, limit=limit))


def would_be_scored(dataset: Dataset) -> bool:
    """Whether `eval` would score these same images, which the user has not asked to use whole."""
    return not is_split_named(dataset) and not other_split(dataset, TESTING_SPLITS)
