"""Rows that arrive image by image and are wanted trial by trial, too many to hold in memory."""

from collections import defaultdict
from collections.abc import Hashable
from concurrent.futures import Future
from typing import IO

import numpy as np

from rotbench.system.background import started

_MOST_BYTES_HELD = 2**26


class Spool:
    """Tables under their keys, kept in a file. A narrow row is filled out with NaN."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._bytes_held = file, 0
        self._held: dict[Hashable, list[np.ndarray]] = defaultdict(list)
        self._offsets: dict[Hashable, list[int]] = defaultdict(list)
        self._saving: Future[None] | None = None

    def append(self, key: Hashable, rows: np.ndarray) -> None:
        self._held[key].append(rows)
        self._bytes_held += rows.nbytes
        if self._bytes_held > _MOST_BYTES_HELD:
            tables = {held: _stacked(parts) for held, parts in self._held.items()}
            self._held.clear()
            self._finish_saving()
            self._saving, self._bytes_held = started(self._save, tables), 0

    def read(self, key: Hashable) -> np.ndarray:
        """All the rows that were appended under this key, in order. None is appended after it."""
        self._finish_saving()
        parts = []
        for offset in self._offsets[key]:
            self._file.seek(offset)
            parts.append(np.load(self._file))
        return _stacked(parts + self._held[key])

    def _save(self, tables: dict[Hashable, np.ndarray]) -> None:
        for key, table in tables.items():
            self._offsets[key].append(self._file.tell())
            np.save(self._file, table)

    def _finish_saving(self) -> None:
        if self._saving:
            self._saving.result()


def _stacked(parts: list[np.ndarray]) -> np.ndarray:
    widths = {part.shape[1] for part in parts}
    if len(widths) > 1:
        margins = [((0, 0), (0, max(widths) - part.shape[1])) for part in parts]
        parts = [np.pad(*pair, constant_values=np.nan) for pair in zip(parts, margins, strict=True)]
    return np.concatenate(parts)
