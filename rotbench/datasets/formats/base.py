"""The contract that a dataset format keeps."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from rotbench.datasets.records import Dataset, Notes
from rotbench.errors import RotbenchError

Splits = dict[str, Callable[[], Dataset]]
"""A reader for each split of a source, by name. A source without splits has one called `all`."""


@dataclass(frozen=True)
class Format:
    """A way of storing labels. Images, rotation, limits and the manifest are handled outside it."""

    name: str
    """What `--format` calls it."""
    description: str
    """What it looks for, for the error that says that no format was found."""
    find: Callable[[Path, list[Path], Path | None], Splits]
    """`find(source, files, images)`: the splits, or `{}` if the source is in another format.

    `files` are those below `source`, or `source` itself if it is a file, and `images` is the
    `--images` folder. A reader numbers classes alike in all splits, raises `RotbenchError` for a
    faulty record, and counts what it leaves out in `Dataset.notes`.
    """
    image_folder: Callable[[Dataset, bool], Path]
    """`image_folder(split, is_alone)`: where a split's images go, relative to the output."""
    write: Callable[[list[Dataset], Path], Notes]
    """`write(splits, root)`: write the labels below `root`, and count what they cannot hold.

    Each sample's image is `root / image_folder(...) / sample.path.name`, and may not exist yet.
    """


def image_folder(dataset: Dataset, is_alone: bool) -> Path:
    """The usual one: `images`, within a folder for each split if there are several."""
    return Path("" if is_alone else dataset.split, "images")


@dataclass(frozen=True)
class AbsentSplit:
    """The reader of a split that a source names but lacks, so that no other takes its place."""

    reason: str
    is_optional: bool = False
    """Whether `--split all` goes on without it."""

    def __call__(self) -> NoReturn:
        raise RotbenchError(self.reason)
