"""Finding splits and image files in the folders that labelling tools export."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from rotbench.images import IMAGE_SUFFIXES, is_image
from rotbench.system.output import own_files

_SPLIT = re.compile(r"(?<![a-z])(trainval|train|val|test)(?:ing|idation|id)?(?![a-z])")


def split_in(name: str) -> str | None:
    """The usual split that a name such as `instances_val2017` or `valid` stands for."""
    found = _SPLIT.findall(name.lower())
    return found[-1] if found else None


def split_of_folders(folders: Sequence[str]) -> str | None:
    """The split named by the innermost folder that names one."""
    return next(filter(None, map(split_in, reversed(folders))), None)


def parts_of(name: str) -> tuple[str, ...]:
    """The steps of a path that was written on any system."""
    return PurePosixPath(name.strip().replace("\\", "/")).parts


def folded(name: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def child(folder: Path, name: str) -> Path:
    """The entry of this name in any letter case, or where it would be."""
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return next((entry for entry in entries if folded(entry.name) == folded(name)), folder / name)


class ImageFinder:
    """Finds an image by the name in its record, which may be another machine's path."""

    def __init__(self, folders: Iterable[Path], root: Path, split: str | None = None) -> None:
        self.folders = [folder for folder in dict.fromkeys(folders) if folder.is_dir()] or [root]
        self.root = root
        self.split = split

    def __call__(self, name: str) -> Path:
        """The file, or else the place where it was expected."""
        parts = parts_of(name)
        for folder in self.folders:
            if (path := folder.joinpath(*parts)).is_file():
                return path
        return self._closest(parts) or self.folders[0].joinpath(*parts)

    def _closest(self, parts: tuple[str, ...]) -> Path | None:
        if not parts:
            return None
        stem, suffix = PurePosixPath(parts[-1]).stem, PurePosixPath(parts[-1]).suffix
        stem = stem if suffix.lower() in IMAGE_SUFFIXES else parts[-1]

        def agreement(path: Path) -> tuple[bool, ...]:
            steps = zip(reversed(parts), reversed(path.parts), strict=False)
            return tuple(folded(wanted) == folded(actual) for wanted, actual in steps)

        def is_elsewhere(path: Path) -> bool:
            # `a/1.jpg` is missing if `a` is here without it, whatever `b` holds.
            return len(parts) > 1 and folded(parts[-2]) in self._folders - {
                folded(path.parent.name)
            }

        candidates = [
            path for path in self._by_stem.get(folded(stem), []) if not is_elsewhere(path)
        ]
        ranked = sorted(candidates, key=agreement, reverse=True)
        is_tied = len(ranked) > 1 and agreement(ranked[0]) == agreement(ranked[1])
        return ranked[0] if ranked and not is_tied else None

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in filter(is_image, own_files(self.root)):
            # A file of the same name in another split is another picture.
            split = split_of_folders(path.relative_to(self.root).parts[:-1])
            if self.split is None or split is None or self.split in split:
                index[folded(path.stem)].append(path)
        return index

    @cached_property
    def _folders(self) -> set[str]:
        return {folded(path.parent.name) for paths in self._by_stem.values() for path in paths}
