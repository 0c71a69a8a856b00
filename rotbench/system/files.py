"""Reading users' files within the stated limits, and writing files whole or not at all."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rotbench.errors import RotbenchError

MAX_JSON_BYTES = 2 * 2**30
MAX_TEXT_BYTES = 64 * 2**20
MAX_NESTING = 100
TEMPORARY_SUFFIX = ".partial"


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    if path.stat().st_size > limit:
        raise RotbenchError(f"{path}: larger than the limit of {limit // 2**20} MB")
    return path.read_bytes()


def opening_of(path: Path) -> bytes:
    """Enough of a file to recognise it by, less the zeros that UTF-16 puts between letters."""
    with path.open("rb") as file:
        return file.read(2**20).replace(b"\0", b"")


def not_utf8(path: Path) -> RotbenchError:
    return RotbenchError(f"{path}: its encoding is not UTF-8; save it as UTF-8")


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise not_utf8(path) from None


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines()]


def read_json(path: Path, **options: Any) -> Any:
    try:
        return json.loads(read_bytes(path, MAX_JSON_BYTES), **options)
    except RotbenchError:
        raise
    except UnicodeDecodeError:
        raise not_utf8(path) from None
    except RecursionError:
        raise RotbenchError(f"{path}: nested deeper than the limit of {MAX_NESTING}") from None
    except ValueError as error:
        raise RotbenchError(f"{path}: not valid JSON, or cut off: {error}") from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` only if the block completes."""
    folder = path.parent
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
    temporary = folder / (secrets.token_hex() + TEMPORARY_SUFFIX)
    try:
        yield temporary
        temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    # ASCII, because pycocotools opens files in the platform's own encoding.
    separators = None if indent else (",", ":")
    write_text(path, json.dumps(value, indent=indent, separators=separators) + "\n")


def fingerprint(*parts: object) -> str:
    """A short hash of plain values."""
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:24]


def file_stamp(path: Path) -> tuple[int, int]:
    """What changes when a file does, without the cost of reading it."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def walk(root: Path, skip_marked_by: str | None = None) -> Iterator[Path]:
    """Every file below `root` in sorted order, without hidden ones and macOS's zip litter.

    Folders below `root` that hold one called `skip_marked_by` are left out too.
    """
    seen: set[str] = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen or (seen and skip_marked_by in folders):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "__MACOSX")
        yield from map(Path(folder).joinpath, sorted(name for name in names if name[0] != "."))


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]
