"""From JSON that is nearly all numbers to arrays, with no Python object and no lock in between.

msgspec reads every other file, and finds what is wrong with a faulty one. It takes several times as
long over these, since each number becomes an object. The values are the same to the last bit.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from rotbench.system.compiled import inlined, lean_kernel

_MINUS, _PLUS, _POINT, _ZERO, _E, _COMMA, _OPEN, _CLOSE, _SPACE, _QUOTE, _ESCAPE = b'-+.0e,[] "\\'
_POWERS = np.array([float(10**power) for power in range(23)])
"""Those that a float holds exactly."""

_FIRST_RECORD = re.compile(rb"\s*\[\s*(\{[^{}]*\})(\s*,\s*)")
_TOKEN = re.compile(rb'"[^"\\]*"\s*:|(?P<text>"[^"\\]*")|(?P<number>-?\d[\d.eE+-]*)')


def read_columns(content: bytes) -> dict[str, np.ndarray] | None:
    """The numbers under each key of a list of N records, as arrays of (N, ...).

    None unless every record is spelled as the first is, apart from its values, as a program
    writes them. Keys that hold anything but numbers are left out.
    """
    first, end = _FIRST_RECORD.match(content), content.rfind(b"}") + 1
    if not first or _ESCAPE in first[1] or content[end:].strip(b" \t\r\n") != b"]":
        return None
    record, separator = first.groups()
    slots = [token for token in _TOKEN.finditer(record) if token.lastgroup]
    edges = [0, *(edge for slot in slots for edge in slot.span()), len(record)]
    gaps = [record[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True)]
    # The first record, with each number's column in its place, tells which key owns which.
    places = [b"%d" % n if slot["number"] else b'""' for n, slot in enumerate(slots)]
    numbered = b"".join(gap + place for gap, place in zip(gaps, [*places, b""], strict=True))
    try:
        layout, _ = json.loads(content[: first.start(1)] + numbered + separator + b"0]")
        columns = {key: np.array(value) for key, value in layout.items()}
    except ValueError, RecursionError:
        return None

    most = end // (sum(map(len, gaps)) + len(slots)) + 1
    table, starts = np.empty((most, len(slots))), np.empty(most + 1, np.int64)
    pattern = np.frombuffer(b"".join(gaps) + separator, np.uint8)
    stops = np.cumsum([*map(len, gaps)])
    is_text = np.array([bool(slot["text"]) for slot in slots], bool)
    text = np.frombuffer(content, np.uint8)
    count = _read_records(text, first.start(1), end, pattern, stops, is_text, table, starts)
    if count < 0:
        return None
    table = table[:count]
    for row in np.unique(np.flatnonzero(np.isnan(table)) // max(1, len(slots))).tolist():
        tokens = _TOKEN.finditer(content, starts[row], starts[row + 1])
        table[row] = [float(token["number"] or 0) for token in tokens if token.lastgroup]
    return {
        key: table[:, at.min() : at.max() + 1].reshape(count, *at.shape)
        for key, at in columns.items()
        if at.dtype.kind == "i" and (np.diff(at.ravel()) == 1).all()
    }


def read_point_lists(texts: Sequence[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From N buffers of valid JSON such as `[[x, y, x, y], [x, y]]`; any other gives no lists.

    Returns all points, (P, 2); where each inner list starts among them; and where each buffer's
    lists start among those, (N + 1,). A number that is too long to be read here is NaN.
    """
    text = np.frombuffer(b"".join([*texts, b"]"]), np.uint8)
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)))
    values = np.empty(_count(text, _COMMA) + len(texts))
    inner, outer = np.zeros(_count(text, _OPEN) + 1, np.int64), np.zeros(len(texts) + 1, np.int64)
    _read_point_lists(text, ends, values, inner, outer)
    inner = inner[: outer[-1] + 1]
    return values[: inner[-1]].reshape(-1, 2), inner // 2, outer


@lean_kernel
def _count(text: np.ndarray, letter: int) -> int:
    count = 0
    for at in range(len(text)):
        count += text[at] == letter
    return count


@inlined
def _halves(value: float) -> tuple[float, float]:
    """Two parts of 26 bits, whose products are exact."""
    lifted = value * (2.0**27 + 1)
    high = lifted - (lifted - value)
    return high, value - high


@lean_kernel
def _decimal(digits: int, power: int) -> float:
    """`digits * 10**power`, correctly rounded; or NaN, for Python to work out."""
    if abs(power) >= len(_POWERS) or (power > 0 and digits >= 2**53):
        return np.nan
    scale, rounded = _POWERS[abs(power)], float(digits)
    if digits < 2**53:
        return rounded * scale if power > 0 else rounded / scale
    # The digits were rounded too, so the quotient is corrected by its exact remainder.
    quotient = rounded / scale
    (a, b), (c, d), product = _halves(quotient), _halves(scale), quotient * scale
    remainder = (rounded - product) - (a * c - product + a * d + b * c + b * d)
    correction = (remainder + (digits - int(rounded))) / scale
    is_clear = quotient + correction * (1 + 1e-9) == quotient + correction * (1 - 1e-9)
    return quotient + correction if is_clear else np.nan


@lean_kernel
def _digits(text: np.ndarray, at: int, value: int) -> tuple[int, int]:
    """`value` with the digits from `at` appended, or -1 past 18 of them; and where they end."""
    while True:
        digit: Any = np.int64(text[np.uint64(at)]) - _ZERO
        if digit < 0 or digit > 9:
            return value, at
        value, at = value * 10 + digit if 0 <= value < 10**17 else -1, at + 1


@lean_kernel
def _number(text: np.ndarray, at: int) -> tuple[float, int]:
    """The number that starts here and where it ends, which is -1 if there is none."""
    is_negative = text[at] == _MINUS
    start, power = at + is_negative, 0
    digits, at = _digits(text, start, 0)
    is_valid = at == start + 1 or (at > start and text[start] != _ZERO)
    if text[at] == _POINT:
        start = at + 1
        digits, at = _digits(text, start, digits)
        power, is_valid = start - at, is_valid and at > start
    if text[at] | 32 == _E:
        sign = text[at + 1]
        start = at + 1 + (sign in (_MINUS, _PLUS))
        exponent, at = _digits(text, start, 0)
        power, is_valid = (
            power + (-exponent if sign == _MINUS else exponent),
            is_valid and at > start,
        )
        digits = digits if exponent >= 0 else -1
    value = _decimal(digits, power) if digits >= 0 else np.nan
    return -value if is_negative else value, at if is_valid else -1


@lean_kernel
def _read_records(
    text: np.ndarray,
    at: int,
    end: int,
    pattern: np.ndarray,
    stops: np.ndarray,
    is_text: np.ndarray,
    table: np.ndarray,
    starts: np.ndarray,
) -> int:
    """Fill `table` and `starts`, and return the count of records; or -1 if one is different.

    `pattern` is a record without its values, and then the separator. Value i goes at `stops[i]`.
    """
    for row in range(len(table)):
        starts[row], done = at, 0
        for slot in range(len(stops) + 1):
            if slot == len(stops) and at == end:
                starts[row + 1] = end
                return row + 1
            stop = stops[slot] if slot < len(stops) else len(pattern)
            if at + stop - done > end:
                return -1
            while done < stop:
                if text[np.uint64(at)] != pattern[np.uint64(done)]:
                    return -1
                at, done = at + 1, done + 1
            if slot >= len(is_text):
                continue
            if is_text[slot]:
                opening, at, table[row, slot] = text[at], at + 1, 0
                while at < end and _SPACE <= text[at] < 128 and text[at] not in (_QUOTE, _ESCAPE):
                    at += 1
                at = at + 1 if at < end and opening == text[at] == _QUOTE else -1
            else:
                table[row, slot], at = _number(text, at)
            if at < 0:
                return -1
    return -1


@lean_kernel
def _read_point_lists(
    text: np.ndarray, ends: np.ndarray, values: np.ndarray, inner: np.ndarray, outer: np.ndarray
) -> None:
    at = 0
    for item, end in enumerate(ends):
        lists, depth = outer[item], 0
        count = inner[lists]
        while 0 <= at < end:
            letter = text[np.uint64(at)]
            if letter <= _SPACE or letter == _COMMA:
                at += 1
            elif letter == _OPEN and depth < 2:
                at, depth = at + 1, depth + 1
            elif letter == _CLOSE and count % 2 == 0:
                if depth == 2:
                    lists += 1
                    inner[lists] = count
                at, depth = at + 1, depth - 1
            elif depth == 2:
                values[count], at = _number(text, at)
                count += 1
            else:
                at = -1
        outer[item + 1], at = lists if at == end else outer[item], end
