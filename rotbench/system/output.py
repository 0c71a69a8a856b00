"""An output folder that one run owns: locked, resumable, and never half finished.

A run's `identity` is everything that decides its result, as a dict of named, JSON-able parts.
None stands for a result that cannot be identified: it is never resumed, and never the same.
"""

import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rotbench.errors import RotbenchError, some
from rotbench.system.files import TEMPORARY_SUFFIX, fingerprint, read_json, walk, write_json
from rotbench.system.processes import barrier, is_leader
from rotbench.system.record import Parts, differences, edited_files, parts_of, seal_all

STATE = ".rotbench"
_RECORD = "written.json"
_MOVING = "moving"
_PARTS = "identity.json"
_INCOMING = ".rotbench-incoming"


@dataclass(frozen=True)
class Output:
    """Where a run writes until it has finished."""

    staging: Path
    """Its files move into the output folder at the end."""
    scratch: Path
    """Kept for the same run to resume from, and removed at the end."""


def own_files(source: Path) -> list[Path]:
    """A folder's files, without what rotbench has written in folders below it."""
    return list(walk(source, skip_marked_by=STATE))


def is_unfinished(folder: Path) -> bool:
    """Whether a run began in this folder and has left no whole result."""
    state = folder / STATE
    return state.is_dir() and (not (state / _RECORD).exists() or (state / _MOVING).exists())


def is_finished(folder: Path, identity: object) -> bool:
    """Whether the folder holds every file of a run with this identity, unedited."""
    record = _record(folder)
    return (
        identity is not None
        and not is_unfinished(folder)
        and record.get("identity") == parts_of(record.get("command", ""), identity)
        and all((folder / name).exists() for name in record["files"])
        and not edited_files(folder, record)
    )


def check_replaceable(
    folder: Path,
    command: str,
    identity: object,
    sources: Iterable[Path] = (),
    *,
    overwrite: bool = False,
    rechecked: Collection[str] = (),
) -> None:
    """Raise what `output_folder` would, before any long work and without writing anything."""
    _check_place(folder, sources)
    if not overwrite and (loss := _loss(folder, command, identity, rechecked)):
        raise RotbenchError(
            f"{folder}: holds {loss}; choose another folder, or replace it with --overwrite"
        )


@contextmanager
def output_folder(
    folder: Path,
    command: str,
    identity: object = None,
    sources: Iterable[Path] = (),
    *,
    overwrite: bool = False,
    rechecked: Collection[str] = (),
) -> Iterator[Output]:
    """Claim `folder`, and publish what the block stages if it completes.

    Only a run with the same identity resumes, and any other earlier output needs `overwrite`.
    `rechecked` names the parts that the caller checks item by item, such as its image files:
    unfinished work is handed back even if they have changed.
    """
    parts = parts_of(command, identity)
    work = _work_folder(folder, parts, rechecked)
    output = Output(work / "staging", work / "scratch")
    with ExitStack() as stack:
        if is_leader():
            reserve(folder, command, sources)
            try:
                stack.enter_context(FileLock(folder / STATE / "lock", timeout=0))
            except Timeout:
                raise RotbenchError(f"{folder}: another run is writing this folder") from None
            check_replaceable(folder, command, identity, overwrite=overwrite, rechecked=rechecked)
            if identity is None and work.exists():
                shutil.rmtree(work)
            write_json(work / _PARTS, parts)
            output.staging.mkdir(exist_ok=True)
            output.scratch.mkdir(exist_ok=True)
        barrier()
        yield output
        barrier()
        if is_leader():
            _publish(output.staging, folder, parts)
        barrier()


def reserve(folder: Path, command: str, sources: Iterable[Path] = ()) -> None:
    """Mark the folder as rotbench's, unless it holds the input or somebody else's files."""
    _check_place(folder, sources)
    (folder / STATE).mkdir(parents=True, exist_ok=True)


def _record(folder: Path) -> dict[str, Any]:
    path = folder / STATE / _RECORD
    return read_json(path) if path.exists() else {"files": []}


def _work_folder(folder: Path, parts: Parts, rechecked: Collection[str]) -> Path:
    lasting = sorted(part for part in parts.items() if part[0] not in rechecked)
    return folder / STATE / "work" / fingerprint(lasting)


def _check_place(folder: Path, sources: Iterable[Path]) -> None:
    if folder.exists() and not folder.is_dir():
        raise RotbenchError(f"{folder}: is a file; the output must be a folder")
    for source in sources:
        if source.resolve().is_relative_to(folder.resolve()):
            raise RotbenchError(f"{folder}: holds the input {source}; choose another folder")
    # In this order, because another process of the same run may be claiming the folder.
    if next(walk(folder, skip_marked_by=STATE), None) and not (folder / STATE).is_dir():
        raise RotbenchError(
            f"{folder}: holds files that rotbench did not write; choose a new or empty folder"
        )


def _loss(folder: Path, command: str, identity: object, rechecked: Collection[str]) -> str:
    """What this run would destroy and not write again, or nothing."""
    parts, record = parts_of(command, identity), _record(folder)
    ours = _work_folder(folder, parts, rechecked)
    if any((folder / name).exists() for name in record["files"]):
        if record["command"] != command:
            return f"the output of `{record['command']}`"
        if difference := differences(record.get("identity"), parts):
            return f"an earlier output {difference}"
        if identity is None and not is_unfinished(folder):
            return "an earlier output that may differ"
        if edited := edited_files(folder, record):
            return f"an earlier output with changes to {some(edited)}"
    for work in (folder / STATE).glob("work/*"):
        if work != ours and any(next(walk(work / part), None) for part in ("staging", "scratch")):
            earlier = read_json(work / _PARTS) if (work / _PARTS).exists() else None
            return f"an unfinished run {differences(earlier, parts)}"
    return ""


def _publish(staging: Path, folder: Path, parts: Parts) -> None:
    state = folder / STATE
    files, depth = {}, len(staging.parts)
    for path in walk(staging):
        if path.name.endswith(TEMPORARY_SUFFIX):
            path.unlink()
        else:
            files["/".join(path.parts[depth:])] = path
    seals = seal_all(files)
    earlier = {name for name in _record(folder)["files"] if _stays_inside(name)}
    foreign = [name for name in seals if name not in earlier and (folder / name).exists()]
    if foreign:
        raise RotbenchError(f"{folder}: move {some(foreign)} away; rotbench did not write it")
    with ExitStack() as copies:
        moves = _plan_moves(staging, folder, copies)
        # Both runs' files are on record while they move, so that a kill here orphans none.
        record = {"command": parts["command"], "identity": parts}
        (state / _MOVING).touch()
        write_json(state / _RECORD, record | {"files": sorted(earlier.union(seals))})
        stale = earlier.difference(seals)
        for name in stale:
            (folder / name).unlink(missing_ok=True)
        for source, target in moves:
            source.replace(target)
    for parent in sorted({up for name in stale for up in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):
            (folder / parent).rmdir()
    write_json(state / _RECORD, record | {"files": list(seals), "seals": seals})
    shutil.rmtree(state / "work")
    (state / _MOVING).unlink()


def _plan_moves(source: Path, target: Path, copies: ExitStack) -> list[tuple[Path, Path]]:
    """Renames that cannot fail for want of space: what is bound for another disk is copied first.

    Folders go first, so that annotations and descriptions never precede what they describe.
    """
    moves = []
    for entry in sorted(source.iterdir(), key=Path.is_file):
        place = target / entry.name
        if not (entry.is_dir() and place.is_dir()):
            moves.append((entry, place))
            continue
        if place.is_symlink() or place.is_mount():
            shutil.rmtree(place / _INCOMING, ignore_errors=True)
            copies.callback(shutil.rmtree, place / _INCOMING, ignore_errors=True)
            entry = shutil.copytree(entry, place / _INCOMING)
        moves += _plan_moves(entry, place, copies)
    return moves


def _stays_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts
