"""An output folder that one run owns: locked, resumable, and never half finished."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from rotbench import __version__
from rotbench.errors import RotbenchError, some
from rotbench.system.files import TEMPORARY_SUFFIX, fingerprint, read_json, walk, write_json
from rotbench.system.processes import barrier, is_leader

STATE = ".rotbench"
_RECORD = "written.json"
_MOVING = "moving"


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
    """Whether the folder holds every file of a run with this identity."""
    record = _record(folder)
    return (
        not is_unfinished(folder)
        and record.get("run") == fingerprint(__version__, identity)
        and all((folder / name).exists() for name in record["files"])
    )


@contextmanager
def output_folder(
    folder: Path, command: str, identity: object = None, sources: Iterable[Path] = ()
) -> Iterator[Output]:
    """Claim `folder`, and publish what the block stages if it completes.

    `identity` is everything that decides the result. Only a run with the same one resumes.
    """
    run = fingerprint(__version__, identity)
    state = folder / STATE
    output = Output(state / "work" / run / "staging", state / "work" / run / "scratch")
    with ExitStack() as stack:
        if is_leader():
            reserve(folder, command, sources)
            try:
                stack.enter_context(FileLock(state / "lock", timeout=0))
            except Timeout:
                raise RotbenchError(f"{folder}: another run is writing this folder") from None
            for work in state.glob("work/*"):
                if identity is None or work.name != run:
                    shutil.rmtree(work)
            output.staging.mkdir(parents=True, exist_ok=True)
            output.scratch.mkdir(exist_ok=True)
        barrier()
        yield output
        barrier()
        if is_leader():
            _publish(output.staging, folder, command, run)
        barrier()


def _record(folder: Path) -> dict:
    path = folder / STATE / _RECORD
    return read_json(path) if path.exists() else {"files": []}


def reserve(folder: Path, command: str, sources: Iterable[Path] = ()) -> None:
    """Mark the folder as rotbench's, unless it holds the input or somebody else's files."""
    if folder.exists() and not folder.is_dir():
        raise RotbenchError(f"{folder}: is a file; the output must be a folder")
    for source in sources:
        if source.resolve().is_relative_to(folder.resolve()):
            raise RotbenchError(f"{folder}: holds the input {source}; choose another folder")
    if not (folder / STATE).is_dir() and next(walk(folder), None):
        raise RotbenchError(
            f"{folder}: holds files that rotbench did not write; choose a new or empty folder"
        )
    owner = _record(folder).get("command", command)
    if owner != command:
        raise RotbenchError(f"{folder}: holds the output of `{owner}`; choose another folder")
    (folder / STATE).mkdir(parents=True, exist_ok=True)


def _publish(staging: Path, folder: Path, command: str, run: str) -> None:
    state = folder / STATE
    names, depth = [], len(staging.parts)
    for path in walk(staging):
        if path.name.endswith(TEMPORARY_SUFFIX):
            path.unlink()
        else:
            names.append("/".join(path.parts[depth:]))
    earlier = {name for name in _record(folder)["files"] if _stays_inside(name)}
    foreign = [name for name in names if name not in earlier and (folder / name).exists()]
    if foreign:
        raise RotbenchError(f"{folder}: move {some(foreign)} away; rotbench did not write it")
    # Both runs' files are on record while they move, so that a kill here orphans none.
    (state / _MOVING).touch()
    write_json(state / _RECORD, {"command": command, "files": sorted(earlier.union(names))})
    for name in earlier:
        (folder / name).unlink(missing_ok=True)
    for parent in sorted({up for name in earlier for up in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):
            (folder / parent).rmdir()
    _move_into(folder, staging)
    write_json(state / _RECORD, {"command": command, "run": run, "files": names})
    shutil.rmtree(state / "work")
    (state / _MOVING).unlink()


def _move_into(target: Path, source: Path) -> None:
    """Folders go first, so that annotations and descriptions never precede what they describe."""
    for entry in sorted(source.iterdir(), key=Path.is_file):
        if entry.is_dir() and (target / entry.name).is_dir():
            _move_into(target / entry.name, entry)
        else:
            entry.replace(target / entry.name)


def _stays_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts
