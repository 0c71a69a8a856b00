"""`--angle`: each image's known roll, as one number or a CSV of file names and degrees."""

import csv
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from rotbench.datasets import parsing
from rotbench.datasets.layout import folded, parts_of
from rotbench.errors import RotbenchError, raise_together, some
from rotbench.images import IMAGE_SUFFIXES
from rotbench.system.files import read_text

_Steps = tuple[str, ...]
_NAME_WORDS = ("file", "path", "name", "image")
_ANGLE = re.compile("angle|roll")
OTHER_AXIS = re.compile("pitch|yaw|heading|tilt")
RADIANS = re.compile(r"(?<![A-Za-z])(rad|RAD)|Rad|radian")
_TITLE_ROWS = 20


def rolls_of(images: Sequence[Path | str], angle: Path | str | float) -> list[float]:
    """Each image's roll in degrees: `angle` itself, or its row in the CSV file of that name."""
    try:
        float(str(angle))
    except ValueError:
        if not Path(str(angle)).is_file():
            raise RotbenchError(f"--angle: expected degrees or a CSV file, got {angle!r}") from None
    else:
        return [parsing.number(angle, "--angle")] * len(images)
    rolls = _read(Path(str(angle)))
    rows_ending: dict[_Steps, list[_Steps]] = {}
    for row in rolls:
        for start in range(1, len(row)):
            rows_ending.setdefault(row[start:], []).append(row)
    rows_ending |= {row: [row] for row in rolls}
    matches = [_match(Path(image), rows_ending) for image in images]
    # The row `a/1.jpg` is not for `b/1.jpg` if `a/1.jpg` is here to claim it.
    best = {row: depth for depth, row in sorted(matches)}
    missing = [
        image
        for image, (depth, row) in zip(images, matches, strict=True)
        if not row or depth < best[row]
    ]
    if missing:
        raise RotbenchError(f"{angle}: has no single row for {some(missing)}")
    return [rolls[row] for _, row in matches]


def _match(image: Path, rows_ending: dict[_Steps, list[_Steps]]) -> tuple[int, _Steps]:
    """How many steps the image's path shares with its row, and that row if there is just one."""
    given = tuple(map(folded, Path(os.path.normpath(image.absolute())).parts))
    target = tuple(map(folded, image.resolve().parts))
    # A link goes by its own name. Its target counts only where a row gives a folder as well.
    tails = [given[start:] for start in range(len(given))]
    tails += [target[start:] for start in range(len(target) - 1)]
    tails.sort(key=len, reverse=True)
    for tail in [*tails, (folded(image.stem),)]:
        if rows := rows_ending.get(tail):
            return len(tail), rows[0] if len(rows) == 1 else ()
    return 0, ()


def _read(path: Path) -> dict[_Steps, float]:
    rows = read_rows(path)
    first, name_column, angle_column = _find_header(path, [row for _, row in rows])
    width = len(rows[max(first - 1, 0)][1]) if rows else 0
    problems, rolls = parsing.Problems(), dict[_Steps, float]()
    for line, row in rows[first:]:
        with problems.at(path, f"line {line}"):
            if len(row) <= max(name_column, angle_column) or any(row[max(width, 2) :]):
                raise RotbenchError(f"expected a file name and one angle, got {row!r:.60}")
            if not row[name_column]:
                raise RotbenchError("its file name is empty")
            roll = parsing.number(plain_number(row[angle_column]), "angle")
            if rolls.setdefault(tuple(map(folded, parts_of(row[name_column]))), roll) != roll:
                raise RotbenchError(f"{row[name_column]} has two angles")
    raise_together(problems)
    return rolls


def read_rows(path: Path) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, with their line numbers."""
    text = read_text(path)
    # The last lines are data, where a comma beside a tab or a semicolon is a decimal one.
    lines = [line for line in text.splitlines() if line.strip()][-2:]
    delimiter = max("\t;,", key=lambda mark: sum(mark in line for line in lines))
    reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise RotbenchError(f"{path}: not a CSV file: {error}") from None
    return [(line, row) for line, row in rows if any(row)]


def plain_number(cell: str) -> str:
    """The cell without a decimal comma, a typographer's minus or a degree sign."""
    return cell.replace("\u2212", "-").replace(",", ".").removesuffix("°")


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?\s*", plain_number(cell), re.IGNORECASE))


def _is_image(cell: str) -> bool:
    return PurePosixPath(cell).suffix.lower() in IMAGE_SUFFIXES


def _find_header(path: Path, rows: list[list[str]]) -> tuple[int, int, int]:
    """The first row of data, and the columns of names and of angles."""
    # Titles can hold any words, so the header is the last such row before the data.
    for index in reversed(range(min(len(rows) - 1, _TITLE_ROWS))):
        header = [cell.lower() for cell in rows[index]]
        angles = roll_columns(header)
        is_data = any(map(is_number, header)) or any(map(_is_image, header))
        if is_data or not angles or (name := _name_column(header, rows[-1], angles)) is None:
            continue
        if len(angles) > 1 or RADIANS.search(rows[index][angles[0]]):
            raise not_degrees(path, rows[index])
        return index + 1, name, angles[0]
    if rows and any(rows[-1][2:]):
        raise RotbenchError(f"{path}: with over two columns, it needs a header with file and angle")
    first = 0
    while first < len(rows) - 1 and not any(_is_image(c) or is_number(c) for c in rows[first]):
        first += 1
    if first and any(RADIANS.search(c) or OTHER_AXIS.search(c) for c in rows[first - 1][1:]):
        raise not_degrees(path, rows[first - 1])
    return first, 0, 1


def roll_columns(header: list[str]) -> list[int]:
    """The columns that these lower-case titles call a roll, or an angle about no other axis."""
    angles = [at for at, cell in enumerate(header) if _ANGLE.search(cell)]
    return [at for at in angles if not OTHER_AXIS.search(header[at])]


def _name_column(header: list[str], sample: list[str], angles: list[int]) -> int | None:
    """The column that holds image files, and else the one whose title says so most plainly."""
    columns = [at for at in range(len(header)) if at not in angles]
    titled = [at for word in _NAME_WORDS for at in columns if word in header[at]]
    titled.sort(key=lambda at: header[at].endswith(("id", "index", "number")))
    holding = [at for at in titled + columns if at < len(sample) and _is_image(sample[at])]
    return next(iter(holding + titled), None)


def not_degrees(path: Path, header: list[str]) -> RotbenchError:
    return RotbenchError(f"{path}: expected one column of rolls, in degrees, got {header}")
