"""What a YOLO dataset says of itself: its YAML file, or a file of class names."""

import re
from pathlib import Path
from typing import Any

import yaml

from rotbench.datasets import parsing
from rotbench.datasets.layout import split_in, split_name
from rotbench.errors import RotbenchError, raise_together, some
from rotbench.system.files import not_utf8, opening_of, read_bytes, read_lines

POSE_KEYS = ("flip_idx", "kpt_names", "kpt_oks_sigmas")
STAND_INS = "stand_ins"
"""The key that lists the splits which are there only because Ultralytics requires them."""

Config = dict[str, Any]

_NAME_FILES = ("classes.txt", "_darknet.labels")
_MOST_CLASSES = 100_000


def is_name_file(path: Path) -> bool:
    return path.name.lower() in _NAME_FILES or path.suffix.lower() == ".names"


def read_names(paths: list[Path]) -> list[str]:
    """LabelImg leaves a list in each folder, and a later one may have grown at its end."""
    lists = [list(filter(None, read_lines(path))) for path in paths]
    longest = max(lists, key=len)
    if any(names != longest[: len(names)] for names in lists):
        raise RotbenchError(f"{some(paths)} number the classes differently; keep one of them")
    return longest


def find_config(files: list[Path]) -> tuple[Path, Config] | None:
    """The outermost YAML file that describes a dataset."""
    found = []
    for path in files:
        is_yaml = path.suffix.lower() in (".yaml", ".yml")
        if is_yaml and re.search(rb"\b(names|nc)\W*:", opening_of(path)) and (read := _read(path)):
            found.append((path, read))
    depth = min((len(path.parts) for path, _ in found), default=0)
    found = [(path, config) for path, config in found if len(path.parts) == depth]
    found = [(path, config) for path, config in found if path.stem == "data"] or found
    if len({(path.parent, repr(config)) for path, config in found}) > 1:
        paths = [path for path, _ in found]
        raise RotbenchError(f"several YAML files fit; name one as the source: {some(paths)}")
    return found[0] if found else None


def split_entries(config: Config) -> dict[str, list[str]]:
    """The folders, lists and images that the file names for each split."""
    splits = {}
    for key, value in config.items():
        entries = value if isinstance(value, list) else [value]
        entries = [e for e in entries if isinstance(e, str) and e not in ("", "null", "~")]
        is_split = split_in(key) or key == "minival" or entries == [f"{key}/images"]
        if is_split and entries and key not in config.get(STAND_INS, ()):
            splits[split_name(key)] = entries
    return splits


def _read(path: Path) -> Config | None:
    try:
        # Everything as text: a class called `no` or `010` is not a boolean or a number.
        config = yaml.load(read_bytes(path), yaml.BaseLoader)
    except yaml.reader.ReaderError:
        raise not_utf8(path) from None
    except (yaml.YAMLError, RecursionError) as error:
        raise RotbenchError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(config, dict):
        return None
    # A model's YAML file has `nc` too, but no splits.
    if not config.get("names") and not ("nc" in config and split_entries(config)):
        return None
    problems = parsing.Problems()
    with problems.at(path):
        config["names"] = _names(config)
        for key in ("kpt_shape", "flip_idx"):
            if config.get(key):
                config[key] = [int(parsing.number(value, key)) for value in config[key]]
        if sigmas := config.get("kpt_oks_sigmas"):
            config["kpt_oks_sigmas"] = [parsing.number(sigma, "kpt_oks_sigmas") for sigma in sigmas]
        if (shape := config.get("kpt_shape")) and (shape[1:] not in ([2], [3]) or shape[0] < 1):
            raise RotbenchError(f"kpt_shape: expected [points, 2] or [points, 3], got {shape}")
    raise_together(problems)
    return config


def _names(config: Config) -> list[str]:
    names = config.get("names")
    if not names:
        count = int(parsing.number(config["nc"], "nc"))
        if not 0 < count < _MOST_CLASSES:
            raise RotbenchError(f"nc: expected a number of classes, got {count}")
        return [f"class_{index}" for index in range(count)]
    if isinstance(names, dict) and all(k.isdecimal() and int(k) < _MOST_CLASSES for k in names):
        by_index = {int(key): name for key, name in names.items()}
        names = [by_index.get(index, str(index)) for index in range(max(by_index) + 1)]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise RotbenchError("names: expected a list, or a map from index to name")
    return names
