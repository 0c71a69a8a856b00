"""What an output folder remembers of the run that wrote it, and how another run differs."""

import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rotbench import __version__
from rotbench.errors import some
from rotbench.system.files import file_stamp, fingerprint
from rotbench.system.threads import in_threads

_LONGEST_SHOWN = 40
_HASH = re.compile(r"[0-9a-f]{24}")

Parts = dict[str, str]
"""An identity's parts by name, each as its JSON if that is short, and else as a hash."""


def parts_of(command: str, identity: object) -> Parts:
    named = identity if isinstance(identity, Mapping) else {"settings or inputs": identity}
    parts = {"command": command, "rotbench version": __version__}
    for name, value in named.items():
        text = json.dumps(value, default=repr)
        parts[str(name)] = text if len(text) <= _LONGEST_SHOWN else fingerprint(value)
    return parts


def differences(earlier: Parts | None, wanted: Parts) -> str:
    """The end of a sentence about the earlier run, or nothing if it is the wanted one."""
    if not earlier:
        return "whose settings were not recorded"
    if earlier["command"] != wanted["command"]:
        return f"of `{earlier['command']}`"
    differing = []
    for name in earlier | wanted:
        there, now = earlier.get(name, "unset"), wanted.get(name, "unset")
        if there != now:
            is_hashed = _HASH.search(there) or _HASH.search(now)
            differing.append(name if is_hashed else f"{name} ({there} there, {now} now)")
    return f"that differs in {some(differing)}" if differing else ""


def seal(path: Path) -> list[int]:
    """A file's size, time and checksum, by which an edit is noticed later."""
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return [*file_stamp(path), checksum]


def seal_all(files: dict[str, Path]) -> dict[str, list[int]]:
    """Each file's `seal`, by its name."""
    paths = list(files.values())
    # Threads repay their wait for Python's lock only on files of some size.
    is_large = paths and paths[len(paths) // 2].stat().st_size > 2**20
    return dict(zip(files, in_threads(seal, paths) if is_large else map(seal, paths), strict=True))


def edited_files(folder: Path, record: dict[str, Any]) -> list[str]:
    edited = []
    for name, (size, time, checksum) in record.get("seals", {}).items():
        path = folder / name
        # Copying a folder changes its times, so only the content can tell.
        if path.is_file() and file_stamp(path) != (size, time) and seal(path)[2] != checksum:
            edited.append(name)
    return edited
