"""Writing COCO's results files, of which a sweep makes gigabytes.

Text is put down eight letters at a time, as 64-bit words. What a word has to spare is written over
by the next.
"""

import json
from pathlib import Path

import numpy as np

from rotbench.datasets.records import Dataset
from rotbench.datasets.results.table import Results
from rotbench.system.compiled import lean_kernel
from rotbench.system.files import atomic

_ROWS_AT_ONCE = 2**12
_LONGEST_NUMBER = 24
# The first phrases. Up to `_END`, each is what follows a number: of the box, score and corners.
_PHRASES = [",", ",", ",", '],"score":', ',"corners":[[', *[",", "],["] * 3, ",", "]]},", "},"]
_SCORE, _END = 4, len(_PHRASES) - 1
_MINUS, _POINT, _E = b"-.e"

_FOURS = [b"%04d" % value for value in range(10**4)]
_FOUR_DIGITS = np.frombuffer(b"".join(_FOURS), "<u4").astype(np.int64)
_LEADING_ZEROS = np.array([min(3, 4 - len(text.lstrip(b"0"))) for text in _FOURS], np.uint8)
_TRAILING_ZEROS = np.array([4 - len(text.rstrip(b"0")) for text in _FOURS], np.uint8)


class ResultsWriter:
    """Writes detections under a dataset's own image and category ids."""

    def __init__(self, dataset: Dataset) -> None:
        ids = {category.name: category.id for category in dataset.categories}
        classes = [f'"category_id":{json.dumps(ids[name])},"bbox":[' for name in ids]
        images = [f'{{"image_id":{json.dumps(sample.id)},' for sample in dataset.samples]
        phrases = [*_PHRASES, *classes, *images]
        self._first_image = len(_PHRASES) + len(classes)
        self._phrases = _words(np.frombuffer("".join(phrases).encode() + bytes(8), np.uint8))
        self._starts = np.cumsum([0, *map(len, phrases)])
        self._longest_record = max(map(len, classes)) + max(map(len, images))
        self._longest_record += sum(len(text) + _LONGEST_NUMBER for text in _PHRASES)

    def write(self, path: Path, found: Results) -> None:
        """Coordinates are rounded to 3 decimals and scores to 8. No label may be -1."""
        count = len(found.scores)
        corners = np.zeros((count, 0)) if found.corners is None else found.corners.reshape(-1, 8)
        phrases = found.samples + self._first_image, found.labels + len(_PHRASES)
        text = np.empty(self._longest_record * _ROWS_AT_ONCE, np.uint8)
        with atomic(path) as temporary, temporary.open("wb") as file:
            file.write(b"[")
            for first in range(0, count, _ROWS_AT_ONCE):
                rows = slice(first, first + _ROWS_AT_ONCE)
                columns = [column[rows] for column in (*phrases, found.xyxy, found.scores, corners)]
                end = _records(_words(text), self._phrases, self._starts, *columns)
                # The last record has no comma after it.
                file.write(text[: end - (rows.stop >= count)].data)
            file.write(b"]\n")


def _words(letters: np.ndarray) -> np.ndarray:
    """A view of the eight letters that start at each one."""
    return np.ndarray(len(letters) - 7, "<i8", letters, strides=(1,))


@lean_kernel
def _phrase(text: np.ndarray, at: int, phrases: np.ndarray, starts: np.ndarray, index: int) -> int:
    start, length, done = starts[index], starts[index + 1] - starts[index], 0
    while done < length:
        text[np.uint64(at + done)], done = phrases[np.uint64(start + done)], done + 8
    return at + length


@lean_kernel
def _whole(text: np.ndarray, at: int, value: int) -> int:
    unit = 1
    while value >= unit * 10**4:
        unit *= 10**4
    four = value if unit == 1 else value // unit
    text[np.uint64(at)] = _FOUR_DIGITS[four] >> 8 * _LEADING_ZEROS[four]
    at += 4 - _LEADING_ZEROS[four]
    while unit > 1:
        unit //= 10**4
        text[np.uint64(at)], at = _FOUR_DIGITS[value // unit % 10**4], at + 4
    return at


@lean_kernel
def _number(text: np.ndarray, at: int, value: float, scale: int) -> int:
    """A finite number, rounded to whole parts of `scale`, which is a power of ten up to 10**8."""
    text[np.uint64(at)], at = _MINUS, at + np.signbit(value)
    scaled, exponent = abs(value) * scale, 0
    while scaled >= 1e15:
        scaled, exponent = scaled / 10, exponent + 1
    parts, unit, ten_thousand = np.uint64(np.rint(scaled)), np.uint64(scale), np.uint64(10**4)
    at = _whole(text, at, np.int64(parts // unit))
    decimals = parts % unit * np.uint64(10**8 // scale)
    high, low = decimals // ten_thousand, decimals % ten_thousand
    text[np.uint64(at)] = _POINT
    text[np.uint64(at + 1)] = _FOUR_DIGITS[high] | _FOUR_DIGITS[low] << 32
    at += 1 + (8 - _TRAILING_ZEROS[low] if low else max(1, 4 - _TRAILING_ZEROS[high]))
    if exponent:
        text[np.uint64(at)] = _E
        at = _whole(text, at + 1, exponent)
    return at


@lean_kernel
def _records(
    text: np.ndarray,
    phrases: np.ndarray,
    starts: np.ndarray,
    images: np.ndarray,
    classes: np.ndarray,
    xyxy: np.ndarray,
    scores: np.ndarray,
    corners: np.ndarray,
) -> int:
    """Fill `text`, and return its length. `images` and `classes` are indices of phrases."""
    at = 0
    for row in range(len(images)):
        at = _phrase(text, at, phrases, starts, images[row])
        at = _phrase(text, at, phrases, starts, classes[row])
        for side in range(4):
            value = xyxy[row, side] - (xyxy[row, side - 2] if side >= 2 else 0.0)
            at = _phrase(text, _number(text, at, value, 10**3), phrases, starts, side)
        at = _number(text, at, scores[row], 10**8)
        is_oriented = corners.shape[1] > 0 and not np.isnan(corners[row, 0])
        at = _phrase(text, at, phrases, starts, _SCORE if is_oriented else _END)
        for place in range(8 if is_oriented else 0):
            at = _number(text, at, corners[row, place], 10**3)
            at = _phrase(text, at, phrases, starts, _SCORE + 1 + place)
    return at
