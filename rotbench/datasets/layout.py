"""Finding splits and image files in the folders that labelling tools export."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from rotbench.images import IMAGE_SUFFIXES, is_image
from rotbench.system.output import own_files

_SPLIT = re.compile(r"(?<![a-z])(trainval|train|val|test)(?:ing|idation|id)?(?![a-z])")
_USUAL_SPLIT = re.compile(_SPLIT.pattern + r"\d*")
_COMPANIONS = re.compile(
    r"(.*_)?masks|segmentation(class|object)?s?|gt|ground_?truth|depth|thumb(nail)?s"
    r"|(panoptic|stuff)_.*"
)


def split_in(name: str) -> str | None:
    """The usual split that a name such as `instances_val2017` or `valid` stands for."""
    found = _SPLIT.findall(name.lower())
    return found[-1] if found else None


def usual_split(name: str) -> str | None:
    """The usual split that a name such as `valid` or `val2017` is, with nothing more to it."""
    found = _USUAL_SPLIT.fullmatch(name.lower())
    return found[1] if found else None


def split_name(name: str) -> str:
    """`val` for `Validation`, while `val_small` stays a split of its own."""
    return usual_split(name) or name


def is_companion(folders: Sequence[str]) -> bool:
    """Whether the innermost, splits aside, is named for masks or previews of the photos."""
    names = [name for name in folders if not usual_split(name)]
    return bool(names and _COMPANIONS.fullmatch(folded(names[-1])))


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
        self._searched: dict[Path, Path] = {}
        """For each file that only a search found, the place where it was expected."""

    def __call__(self, name: str) -> Path:
        """The file, or else the place where it was expected."""
        written = name.strip().replace("\\", "/").rstrip("/")
        for folder in self.folders:
            # pathlib would take three times as long, for each of a hundred thousand images.
            if os.path.isfile(os.path.join(folder, written)):  # noqa: PTH113, PTH118
                return folder / written
        parts = parts_of(name)
        expected, found = self.folders[0].joinpath(*parts), self._closest(parts)
        if found and _tail(found.parts) != _tail(parts):
            self._searched[found] = expected
        return found or expected

    def without_stand_ins(self, paths: list[Path]) -> list[Path]:
        """All that was found, with the expected place back where a search hit a mask or the like.

        Such a file gives itself away by its neighbours, which are unused twins of other photos.
        """
        if not self._searched:
            return paths
        used = set(paths)
        twins = {
            (twin.parent, twin.suffix)
            for path in paths
            for twin in self._by_stem.get(folded(path.stem), [])
            if twin not in used
        }
        return [
            self._searched.get(path, path) if (path.parent, path.suffix) in twins else path
            for path in paths
        ]

    def _closest(self, parts: tuple[str, ...]) -> Path | None:
        if not parts:
            return None
        stem, suffix = PurePosixPath(parts[-1]).stem, PurePosixPath(parts[-1]).suffix
        stem = stem if suffix.lower() in IMAGE_SUFFIXES else parts[-1]

        def agreement(path: Path) -> tuple[bool, ...]:
            steps = zip(reversed(parts), reversed(path.parts), strict=False)
            same = (folded(wanted) == folded(actual) for wanted, actual in steps)
            return *same, path.parent == self.folders[0]

        candidates = [p for p in self._by_stem.get(folded(stem), []) if self._may_be(p, parts)]
        ranked = sorted(candidates, key=agreement, reverse=True)
        is_tied = len(ranked) > 1 and agreement(ranked[0]) == agreement(ranked[1])
        return ranked[0] if ranked and not is_tied else None

    def _may_be(self, path: Path, parts: tuple[str, ...]) -> bool:
        folders, named = path.relative_to(self.root).parts[:-1], parts[:-1]
        if is_companion([folder for folder in folders if folder not in named]):
            return False
        splits = {split_of_folders(folders), split_of_folders(named[-2:])}
        if len(splits - {None, "trainval"}) > 1:
            return False
        # `a/1.jpg` is missing if `a` is here without it, whatever `b` holds.
        home = folded(named[-1]) if named else None
        return home == folded(path.parent.name) or home not in self._folders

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


def _tail(parts: tuple[str, ...]) -> list[str]:
    return [folded(step) for step in parts[-2:]]
