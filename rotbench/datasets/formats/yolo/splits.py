"""Which images make up each split: those that Ultralytics or Darknet would load."""

from functools import partial
from pathlib import Path

from rotbench.datasets.formats.base import AbsentSplit, Splits
from rotbench.datasets.formats.yolo.config import (
    Config,
    find_config,
    is_name_file,
    read_names,
    split_entries,
)
from rotbench.datasets.formats.yolo.pairing import Selection
from rotbench.datasets.formats.yolo.reading import read
from rotbench.datasets.layout import (
    ImageFinder,
    child,
    parts_of,
    split_in,
    split_of_folders,
    usual_split,
)
from rotbench.datasets.manifest import CONTACT_SHEET
from rotbench.datasets.records import Dataset
from rotbench.images import is_image
from rotbench.system.files import read_lines
from rotbench.system.output import own_files

Entries = dict[str, list[str]]


def find(source: Path, files: list[Path], images: Path | None) -> Splits:
    root = source if source.is_dir() else source.parent
    if described := find_config(files):
        source, config = described
        entries = split_entries(config)
        root = _root(source.parent, config.get("path"), entries) if entries else root
    elif source.is_dir() and any(map(is_name_file, files)):
        config, entries = {}, _darknet_lists(root, files)
    else:
        return {}
    name_files = [] if described else list(filter(is_name_file, files))
    reader = partial(_read, source, config, name_files)
    places = {} if images else _places(root, entries)
    if not places:
        groups: dict[str, list[Path]] = {}
        for path in _pictures(images or root):
            split = split_of_folders(path.relative_to(images or root).parts[:-1])
            groups.setdefault(split or "all", []).append(path)
        return {
            split: partial(reader, Selection(split, root, paths, images, is_searched=True))
            for split, paths in groups.items()
        }
    splits: Splits = {}
    for split, found in places.items():
        if None in found:
            entry = entries[split][found.index(None)]
            reason = f"{source}: its {split} split is {entry}, which is not in {root}"
            splits[split] = AbsentSplit(reason, is_optional=split not in ("train", "val"))
        else:
            splits[split] = partial(_read_places, reader, split, root, list(filter(None, found)))
    return splits


def _read(source: Path, config: Config, name_files: list[Path], selection: Selection) -> Dataset:
    if name_files:
        own = [path for path in name_files if selection.may_hold(path)]
        config = {"names": read_names(own or name_files)}
    return read(source, config, selection)


def _read_places(reader: partial[Dataset], split: str, root: Path, places: list[Path]) -> Dataset:
    paths: list[Path] = []
    for place in places:
        if place.is_dir():
            paths += _pictures(place)
        elif is_image(place):
            paths.append(place)
        else:
            finder = ImageFinder([place.parent, root], root)
            listed = [finder(line) for line in read_lines(place) if line]
            paths += finder.without_stand_ins(listed)
    is_listed = not all(place.is_dir() for place in places)
    return reader(Selection(split, root, list(dict.fromkeys(paths)), is_listed=is_listed))


def _pictures(folder: Path) -> list[Path]:
    return [path for path in own_files(folder) if is_image(path) and path.name != CONTACT_SHEET]


def _darknet_lists(root: Path, files: list[Path]) -> Entries:
    entries: Entries = {}
    for path in files:
        if path.suffix == ".txt" and path.parent == root and (split := usual_split(path.stem)):
            lines = list(filter(None, read_lines(path)))
            if lines and is_image(Path(lines[0])):
                entries.setdefault(split, []).append(path.name)
    return entries


def _root(folder: Path, path: object, entries: Entries) -> Path:
    """The folder that `path:` names. It may be another machine's, so its ends are tried too."""
    steps = parts_of(path) if isinstance(path, str) else ()
    homes = [folder, folder / "datasets", folder / "..", folder / ".." / "datasets", Path()]
    candidates = [home.joinpath(*steps) for home in homes] if steps else []
    candidates += [folder.joinpath(*tail) for tail in _tails(steps)]
    named = [entry for split in entries.values() for entry in split]
    for candidate in candidates:
        if candidate.is_dir() and any(_exact(candidate, entry) for entry in named):
            return candidate.resolve() if ".." in candidate.parts else candidate
    # A `path:` that is here is the dataset, even if it lacks the splits.
    return next((place for place in candidates[:1] if place.is_dir()), folder)


def _places(root: Path, entries: Entries) -> dict[str, list[Path | None]]:
    """The file or folder of each entry, or None where it is absent. Nothing, to search instead."""
    named = {parts_of(entry) for split in entries.values() for entry in split}
    places = {
        split: [_exact(root, entry) or _moved(root, entry, named) for entry in listed]
        for split, listed in entries.items()
    }
    is_foreign = all(steps and (steps[0] == "/" or ":" in steps[0]) for steps in named)
    if not is_foreign or any(map(any, places.values())):
        return places
    # Paths of another machine that lead nowhere here leave only the usual folders.
    folders = [path for home in (root, root / "images") for path in home.glob("*/")]
    if not any(usual_split(folder.name) for folder in folders) and (root / "images").is_dir():
        return {}
    for split in places:
        own = [child(f, "images") for f in folders if usual_split(f.name) == split]
        own = [folder if folder.is_dir() else folder.parent for folder in own]
        places[split] = [own[0]] if len(own) == 1 else places[split]
    return places


def _exact(root: Path, entry: str) -> Path | None:
    """Where Ultralytics looks. Roboflow's entries begin with a `../` too many."""
    for steps in (parts_of(entry), parts_of(entry.removeprefix("../"))):
        if (place := root.joinpath(*steps)).exists():
            return place
    return None


def _moved(root: Path, entry: str, named: set[tuple[str, ...]]) -> Path | None:
    """The longest end of a path that is here, and still tells its split from the others."""
    steps = parts_of(entry)
    for tail in _tails(steps):
        is_shared = any(other != steps and other[-len(tail) :] == tail for other in named)
        if is_shared or (any(map(usual_split, steps)) and not any(map(split_in, tail))):
            break
        place = root
        for step in tail:
            place = child(place, step)
        if place.exists():
            return place
    return None


def _tails(steps: tuple[str, ...]) -> list[tuple[str, ...]]:
    steps = tuple(step for step in steps if step not in ("/", ".."))
    return [steps[start:] for start in range(len(steps))]
