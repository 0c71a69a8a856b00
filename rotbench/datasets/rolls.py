"""`--angle`: each image's known roll, as one number or a CSV of file names and degrees."""

import csv
from collections.abc import Sequence
from pathlib import Path

from rotbench.datasets import parsing
from rotbench.datasets.layout import folded, parts_of
from rotbench.errors import RotbenchError, raise_together, some
from rotbench.system.files import read_lines

_Rolls = dict[tuple[str, ...], float | None]
_NAME_WORDS, _ANGLE_WORDS = ("file", "image", "name", "path"), ("angle", "roll")


def rolls_of(images: Sequence[Path], angle: str) -> list[float]:
    try:
        float(angle)
    except ValueError:
        if not Path(angle).is_file():
            raise RotbenchError(f"--angle: expected degrees or a CSV file, got {angle!r}") from None
    else:
        return [parsing.number(angle, "--angle")] * len(images)
    rolls, found = _read(Path(angle)), {}
    for image in images:
        steps = tuple(map(folded, image.resolve().parts))
        tails = [steps[start:] for start in range(len(steps))] + [(folded(image.stem),)]
        found[image] = next((rolls[tail] for tail in tails if tail in rolls), None)
    if missing := [image for image, roll in found.items() if roll is None]:
        raise RotbenchError(f"{angle}: has no single row for {some(missing)}")
    return [roll for roll in found.values() if roll is not None]


def _read(path: Path) -> _Rolls:
    """The roll for each path and, unless that is ambiguous, for each tail of it."""
    lines = read_lines(path)
    delimiter = max(",;\t"[::-1], key=lambda mark: sum(mark in line for line in lines))
    try:
        table = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise RotbenchError(f"{path}: not a CSV file: {error}") from None
    rows = [(line, row) for line, row in enumerate(table, 1) if any(cell.strip() for cell in row)]
    first, name_column, angle_column = _find_header(path, [row for _, row in rows])
    problems = parsing.Problems()
    whole: _Rolls = {}
    tails: _Rolls = {}
    for line, row in rows[first:]:
        with problems.at(path, f"line {line}"):
            if len(row) <= max(name_column, angle_column) or any(
                row[len(rows[max(first - 1, 0)][1]) :]
            ):
                raise RotbenchError(f"expected a file name and one angle, got {row!r:.60}")
            text = (
                row[angle_column].replace("\u2212", "-").replace(",", ".").strip().removesuffix("°")
            )
            roll, steps = (
                parsing.number(text, "angle"),
                tuple(map(folded, parts_of(row[name_column]))),
            )
            if whole.setdefault(steps, roll) != roll:
                raise RotbenchError(f"{row[name_column]} has two angles")
            for tail in (steps[start:] for start in range(1, len(steps))):
                tails[tail] = None if tail in tails else roll
    raise_together(problems)
    return tails | whole


def _find_header(path: Path, rows: list[list[str]]) -> tuple[int, int, int]:
    """The first row of data, and the columns of names and of angles."""
    for index, row in enumerate(rows[:10]):
        names, angles = (
            [column for column, cell in enumerate(row) if any(w in cell.lower() for w in words)]
            for words in (_NAME_WORDS, _ANGLE_WORDS)
        )
        if names and angles and names != angles:
            if len(angles) > 1 or "rad" in row[angles[0]].lower():
                raise RotbenchError(f"{path}: expected one column of angles, in degrees, got {row}")
            return index + 1, names[0], angles[0]
    if rows and len(rows[0]) > 2:
        raise RotbenchError(f"{path}: with over two columns, it needs a header with file and angle")
    return 0, 0, 1
