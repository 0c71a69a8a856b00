"""Which XML files make up each split: those of the lists in `ImageSets`, or else of the folders."""

import re
from functools import partial
from pathlib import Path

from rotbench.datasets.formats.base import AbsentSplit, Splits
from rotbench.datasets.formats.voc.reading import read
from rotbench.datasets.layout import child, folded, parts_of, split_name, split_of_folders
from rotbench.datasets.records import Notes
from rotbench.images import is_image
from rotbench.system.files import opening_of, read_lines
from rotbench.system.output import own_files

# A list for one class, such as `dog_val.txt`, says after each image whether the class is in it.
_FLAGGED = re.compile(r"(.+?)\s+(?:-1|0|1)")


def find(source: Path, files: list[Path], images: Path | None) -> Splits:
    root = source if source.is_dir() else source.parent
    lists = [path for path in files if _is_list(path) and folded(path.parent.name) == "main"]
    is_one_list = source.is_file() and _is_list(source.absolute())
    if is_one_list:
        root = source.absolute().parents[2]
        lists, files = [source.absolute()], own_files(root)
    found = [path for path in files if path.suffix.lower() == ".xml"]
    if source.is_dir() and not any(re.search(rb"<annotation\b", opening_of(p)) for p in found):
        return {}
    by_name = {folded(str(path.with_suffix(""))): path for path in found}
    named = {split_name(source.stem): lists} if is_one_list else _lists_by_split(lists, by_name)
    groups = {
        split: list(dict.fromkeys(path for one in listings for path in _listed(one, by_name)))
        for split, listings in named.items()
    }
    notes = {split: Notes() for split in groups}
    if not is_one_list and not any(groups.values()):
        groups = {}
        for path in found:
            split = split_of_folders(path.relative_to(root).parts[:-1]) or "all"
            groups.setdefault(split, []).append(path)
        notes = {split: _unlabelled(paths, files) for split, paths in groups.items()}
    elif not is_one_list:
        for counts in notes.values():
            counts["XML files that no list names"] = len(set(found).difference(*groups.values()))
    return {
        split: partial(read, source, root, paths, found, images, notes[split])
        if paths
        else AbsentSplit(f"{named[split][0]}: lists no images", is_optional=True)
        for split, paths in groups.items()
    }


def _unlabelled(paths: list[Path], files: list[Path]) -> Notes:
    """Count the images beside these XML files, or in a folder beside theirs, that have none."""
    folders = {path.parent for path in paths}
    folders |= {child(f.parent, name) for f in folders for name in ("JPEGImages", "images")}
    stems = {folded(path.stem) for path in paths}
    images = [path for path in files if is_image(path) and path.parent in folders]
    count = sum(folded(path.stem) not in stems for path in images)
    return Notes({"images with no XML file of their name": count})


def _is_list(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and folded(path.parent.parent.name) == "imagesets"


def _lists_by_split(lists: list[Path], by_name: dict[str, Path]) -> dict[str, list[Path]]:
    """A split is joined over the years. Lists for single classes count only if it has no other."""
    whole: dict[str, list[Path]] = {}
    by_class: dict[str, list[Path]] = {}
    for listing in lists:
        first = next(filter(None, read_lines(listing)), "")
        is_flagged = _FLAGGED.fullmatch(first) and _key(_folder(listing), first) not in by_name
        if "_" in listing.stem and (is_flagged or not first):
            by_class.setdefault(split_name(listing.stem.rpartition("_")[2]), []).append(listing)
        else:
            whole.setdefault(split_name(listing.stem), []).append(listing)
    return whole | {split: paths for split, paths in by_class.items() if split not in whole}


def _folder(listing: Path) -> Path:
    return child(listing.parents[2], "Annotations")


def _place(folder: Path, line: str) -> Path:
    name = Path(*parts_of(line))
    return folder / (name.with_suffix("") if is_image(name) or name.suffix == ".xml" else name)


def _key(folder: Path, line: str) -> str:
    return folded(str(_place(folder, line)))


def _listed(listing: Path, by_name: dict[str, Path]) -> list[Path]:
    folder, paths = _folder(listing), []
    for line in filter(None, read_lines(listing)):
        if _key(folder, line) not in by_name and (flagged := _FLAGGED.fullmatch(line)):
            line = flagged[1]
        steps = parts_of(line) or (line,)
        # A line may be the image's path on another machine, so the longest end of it counts.
        keys = (_key(folder, "/".join(steps[start:])) for start in range(len(steps)))
        known = (by_name[key] for key in keys if key in by_name)
        paths.append(next(known, None) or Path(f"{_place(folder, line)}.xml"))
    return paths
