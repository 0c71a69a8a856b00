"""Detections in files: COCO results, and folders of YOLO predictions."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from rotbench.datasets.records import Dataset
from rotbench.datasets.results.coco import match_records, read_records
from rotbench.datasets.results.table import Results
from rotbench.datasets.results.yolo import read_yolo
from rotbench.system.background import started

__all__ = ["Results", "read_results", "start_reading"]


def read_results(path: Path | str, dataset: Dataset, as_written: bool = False) -> Results:
    """Read a file or a folder, and count what is left out in the dataset's notes.

    It is refused if another layout or numbering fits the labels far better, unless `as_written`.
    """
    return start_reading(Path(path))(dataset, as_written)


def start_reading(path: Path) -> Callable[[Dataset, bool], Results]:
    """`read_results` in two steps, so that a file is parsed while the caller reads the dataset."""
    if path.is_dir():
        return partial(read_yolo, path)
    records = started(read_records, path)
    return lambda dataset, as_written: match_records(path, records.result(), dataset, as_written)
