"""`--angle` for a video: a table of times and rolls, at any rate."""

import logging
import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import numpy as np

from rotbench.datasets import parsing, rolls
from rotbench.errors import RotbenchError, raise_together
from rotbench.geometry import normalise, signed
from rotbench.images import is_image
from rotbench.video.sources import is_video

log = logging.getLogger(__name__)

_TIME = re.compile(r"time|stamp|second|elapsed|millis|micros|^(t|ts|[mµμun]?s|m?secs?)(?![a-z])")
_UNITS = {
    1e-3: r"milli|(time|stamp|\b|_)ms(ecs?)?\b",
    1e-6: r"micro|(time|stamp|\b|_)[uµμ]s(ecs?)?\b",
    1e-9: r"nano|(time|stamp|\b|_)ns(ecs?)?\b",
    60: r"(\b|_)min(s|utes?)?\b",
    1: r"sec|(\b|_)s\b",
}
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:\.\d*)?)")
_TITLE_ROWS = 50
# The seconds that a video is taken to last if it does not say.
_LONGEST_UNKNOWN = 3600
# Two rows of one time may differ by so many degrees, since a fast logger outruns its clock.
_SAME_ROLL = 2.0


@dataclass(frozen=True, eq=False)
class RollLog:
    """Rolls in degrees counter-clockwise, unwrapped, at rising times from the first frame."""

    times: np.ndarray
    """In seconds, or in frames if `is_by_frame`."""
    rolls: np.ndarray
    is_by_frame: bool = False

    @classmethod
    def constant(cls, roll: float) -> Self:
        return cls(np.array([0.0, 1e12]), np.array([roll, roll]))

    def roll_at(self, number: int, time: float) -> float | None:
        """A frame's roll, the short way round between two rows. None beyond a row past the end."""
        at, times = number if self.is_by_frame else time, self.times
        if not 2 * times[0] - times[1] <= at <= 2 * times[-1] - times[-2]:
            return None
        return normalise(float(np.interp(at, times, self.rolls)))


@dataclass(frozen=True)
class _Columns:
    first_row: int
    time: int = 0
    roll: int = 1
    unit: float | None = None
    """Seconds for each 1 in the column of times, if its title says."""
    is_by_frame: bool = False


def read_roll_log(path: Path, start: str | None, seconds: float | None) -> RollLog | None:
    """The log of a video of about so many seconds, or None if this is a table of file names.

    `start` is the log's own time at the first frame, written as its times are.
    """
    rows = rolls.read_rows(path)
    columns = _find_columns(path, [row for _, row in rows])
    if columns is None:
        return None
    times, angles = _read_columns(path, rows, columns)
    times -= 0 if start is None else _seconds(start, columns.unit, "--log-start")
    end = math.inf if columns.is_by_frame else seconds or _LONGEST_UNKNOWN
    if times[0] > end or times[-1] < 0:
        first = rows[columns.first_row][1][columns.time]
        raise RotbenchError(
            f"{path}: none of its times falls in the video; give its time at the first frame, "
            f"such as --log-start '{first}'"
        )
    # Milliseconds that are taken for seconds make a long, slow log of a short video.
    is_stretched = times[-1] - times[0] > 500 * end and np.median(np.diff(times)) >= 1
    if is_stretched and len(times) > 10 and columns.unit is None:
        raise RotbenchError(
            f"{path}: its times seem not to be seconds; name their unit, as in time_ms or time_s"
        )
    return RollLog(times, np.unwrap(angles, period=360), columns.is_by_frame)


def _read_columns(
    path: Path, rows: list[tuple[int, list[str]]], columns: _Columns
) -> tuple[np.ndarray, np.ndarray]:
    """Rising times, and their rolls."""
    width = max(len(rows[max(columns.first_row - 1, 0)][1]), 2)
    problems, samples = parsing.Problems(), []
    for line, row in rows[columns.first_row :]:
        with problems.at(path, f"line {line}"):
            if len(row) <= max(columns.time, columns.roll) or any(row[width:]):
                raise RotbenchError(f"expected a time and one angle, got {row!r:.60}")
            if row[columns.roll]:
                roll = parsing.number(rolls.plain_number(row[columns.roll]), "angle")
                samples.append((_seconds(row[columns.time], columns.unit, "time"), roll, line))
    raise_together(problems)
    if empty := len(rows) - columns.first_row - len(samples):
        log.info("note: %d rows of %s have no roll", empty, path)
    if len({time for time, _, _ in samples}) < 2:
        raise RotbenchError(f"{path}: expected rolls at two times or more")
    times, angles, lines = np.array(samples[:: 1 if samples[0][0] <= samples[-1][0] else -1]).T
    steps = np.diff(times, prepend=-math.inf)
    is_other_roll = np.abs(signed(np.diff(angles, prepend=0))) > _SAME_ROLL
    for is_wrong, cause in [(steps < 0, "goes back"), ((steps == 0) & is_other_roll, "repeats")]:
        if is_wrong.any():
            raise RotbenchError(f"{path}: line {lines[is_wrong][0]:.0f}: the time {cause}")
    return times[steps > 0], angles[steps > 0]


def _find_columns(path: Path, rows: list[list[str]]) -> _Columns | None:
    # Titles can hold any words, so the header is the last such row before the data.
    for index in reversed(range(min(len(rows) - 1, _TITLE_ROWS))):
        header = [cell.lower() for cell in rows[index]]
        angles = rolls.roll_columns(header)
        others = [at for at in range(len(header)) if at not in angles]
        times = [at for at in others if _TIME.search(header[at])]
        frames = [at for at in others if header[at].startswith("frame")]
        if not angles or not (times or frames) or any(map(rolls.is_number, header)):
            continue
        # An autopilot logs the roll beside its rate and its target.
        angles = [at for at in angles if re.fullmatch(r"roll\W*(_?deg\w*)?\W*", header[at])] or [
            at for at in angles if not re.search("rate|speed|veloc|/s", header[at])
        ]
        if len(angles) != 1 or rolls.RADIANS.search(rows[index][angles[0]]):
            raise rolls.not_degrees(path, rows[index])
        time = (times + frames)[0]
        return _Columns(index + 1, time, angles[0], _unit(header[time]), not times)
    if not rows or any(is_video(Path(cell)) or is_image(Path(cell)) for cell in rows[-1]):
        return None
    if any(rows[-1][2:]):
        raise RotbenchError(f"{path}: with over two columns, it needs a header with time and angle")
    first = 0
    while first < len(rows) - 1 and not any(map(rolls.is_number, rows[first][1:])):
        first += 1
    titles = [*rows[first - 1], ""] if first else ["", ""]
    if rolls.RADIANS.search(titles[1]) or rolls.OTHER_AXIS.search(titles[1].lower()):
        raise rolls.not_degrees(path, rows[first - 1])
    if re.search("file|name|path", titles[0].lower()):
        return None
    return _Columns(first, unit=_unit(titles[0].lower()))


def _unit(title: str) -> float | None:
    return next((unit for unit, words in _UNITS.items() if re.search(words, title)), None)


def _seconds(cell: str, unit: float | None, what: str) -> float:
    """From a number, a time of day such as 12:30:05.2, or a date and time in ISO's form."""
    text = rolls.plain_number(cell)
    try:
        if clock := _CLOCK.fullmatch(text):
            return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3])
        if ":" in text:
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if math.isfinite(float(text)):
            return float(text) * (unit or 1)
    except ValueError:
        pass
    raise RotbenchError(f"{what}: expected a number or a time such as 12:30:05, got {cell!r:.40}")
