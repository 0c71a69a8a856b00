"""Pairing a split's images with their label files, and accounting for what is left over."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rotbench.datasets.formats.yolo.config import is_name_file
from rotbench.datasets.layout import child, folded, is_companion, split_in, split_of_folders
from rotbench.datasets.records import Notes
from rotbench.errors import RotbenchError, raise_together, some
from rotbench.images import is_image
from rotbench.system.files import opening_of
from rotbench.system.output import own_files

_IMAGE_FOLDERS = ("images", "jpegimages")
_ROW = re.compile(rb"\W*\d[\d.]*([ \t]+[-+\d.e]+){4}")

Pairs = dict[Path, Path | None]


@dataclass(frozen=True)
class Selection:
    """The images of one split, and how they were chosen."""

    split: str
    root: Path
    paths: list[Path]
    images: Path | None = None
    """The `--images` folder."""
    is_listed: bool = False
    """Whether they were named one by one, so that their folders may hold other splits too."""
    is_searched: bool = False
    """Whether nothing named them, so that they may include masks and previews."""

    def may_hold(self, path: Path) -> bool:
        """Whether a file below the root lies in no other split's folder."""
        split = split_of_folders(path.relative_to(self.root).parts[:-1])
        return split is None or split_in(self.split) in (None, split)


def pair(selection: Selection, notes: Notes) -> Pairs:
    """Each image's label file: by the trainers' rules, or by name where those find none at all."""
    texts, folders_of = cache(_texts_in), cache(lambda folder: _label_folders(folder, selection))
    pairs: Pairs = {}
    for path in selection.paths:
        labels = (texts(folder).get(folded(path.stem)) for folder in folders_of(path.parent))
        pairs[path] = next(filter(None, labels), None)
    if any(pairs.values()):
        folders = {place for path in pairs for place in folders_of(path.parent)}
    else:
        pairs = _pair_by_name(selection)
        notes["label files paired by name alone"] += sum(map(bool, pairs.values()))
        folders = {label.parent for label in pairs.values() if label}
    nearby = [label for folder in sorted(folders) for label in texts(folder).values()]
    if selection.is_searched:
        pairs = _without_companions(pairs, nearby, selection, notes)
    used = set(pairs.values())
    _account_for([label for label in nearby if label not in used], selection, notes)
    notes["images with no label file, taken to hold no objects"] += sum(
        label is None for label in pairs.values()
    )
    return pairs


def _texts_in(folder: Path) -> dict[str, Path]:
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    return {folded(path.stem): path for path in paths if _is_text(path)}


def _is_text(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and path.name[0] != "." and not is_name_file(path)


def _holds_rows(path: Path) -> bool:
    return bool(_ROW.match(opening_of(path)))


def _label_folders(folder: Path, selection: Selection) -> list[Path]:
    """The folder with `labels` in place of its last `images`, and then the folder itself."""
    folders = [folder]
    if selection.images:
        below = folder.relative_to(selection.images)
        folders = [selection.root / below, selection.root / "images" / below, folder]
    twins = []
    for candidate in folders:
        steps = candidate.parts
        if named := [at for at, step in enumerate(steps) if folded(step) in _IMAGE_FOLDERS]:
            labels = child(Path(*steps[: named[-1]]), "labels")
            twins.append(labels.joinpath(*steps[named[-1] + 1 :]))
    return twins + folders


def _pair_by_name(selection: Selection) -> Pairs:
    files = own_files(selection.root)
    # Ultralytics writes its predictions below `runs`, in the same form as labels.
    labels = [
        path
        for path in filter(_is_text, files)
        if selection.may_hold(path) and "runs" not in path.relative_to(selection.root).parts
    ]
    ours = set(selection.paths)
    others = [path for path in files if is_image(path) and path not in ours]
    taken = {path.with_suffix(".txt") for path in others}
    labels = [label for label in labels if label not in taken]
    uses = Counter(folded(label.stem) for label in labels)
    wanted = Counter(folded(path.stem) for path in ours if not _is_companion(path, selection))
    by_name = {folded(label.stem): label for label in labels}
    if shared := [by_name[stem] for stem in wanted if uses[stem] and uses[stem] + wanted[stem] > 2]:
        raise RotbenchError(
            f"{selection.root}: cannot tell which image {some(shared)} belongs to; "
            f"keep labels in a `labels` folder that mirrors `images`"
        )
    pairs: Pairs = {
        path: None if _is_companion(path, selection) else by_name.get(folded(path.stem))
        for path in selection.paths
    }
    pictured = {folded(path.stem) for path in others}
    if pairs and not any(pairs.values()):
        unread = [p for p in labels if folded(p.stem) not in pictured and _holds_rows(p)]
        if unread:
            raise RotbenchError(
                f"{selection.root}: no image, such as {selection.paths[0]}, has a label file of "
                f"its name, and nothing reads {some(unread, 2)}; were the files renamed?"
            )
    return pairs


def _is_companion(path: Path, selection: Selection) -> bool:
    root = selection.images or selection.root
    return selection.is_searched and is_companion(path.relative_to(root).parts[:-1])


def _without_companions(
    pairs: Pairs, labels: list[Path], selection: Selection, notes: Notes
) -> Pairs:
    """Leave out the unlabelled folders that hold other pictures of the labelled photos."""
    labelled = {path.parent for path, label in pairs.items() if label}
    stems = {folded(label.stem) for label in labels}
    kept = {
        path: label
        for path, label in pairs.items()
        if path.parent in labelled
        or not (folded(path.stem) in stems or _is_companion(path, selection))
    }
    notes["images left out as masks or previews of others"] += len(pairs) - len(kept)
    return kept


def _account_for(unread: list[Path], selection: Selection, notes: Notes) -> None:
    if selection.is_listed or selection.images:
        notes["label files of images that are not in this split"] += sum(map(_holds_rows, unread))
        return
    missing = [p for p in unread if folded(p.parent.name) == "labels" or _holds_rows(p)]
    raise_together([f"{path}: its image is missing" for path in missing])
