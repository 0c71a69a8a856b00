"""Detections in files: COCO results, and folders of YOLO predictions."""

from pathlib import Path

from rotbench.datasets.records import Dataset
from rotbench.datasets.results.coco import read_coco, write_results
from rotbench.datasets.results.table import Results
from rotbench.datasets.results.yolo import read_yolo

__all__ = ["Results", "read_results", "write_results"]


def read_results(path: Path | str, dataset: Dataset, as_written: bool = False) -> Results:
    """Read a file or a folder, and count what is left out in the dataset's notes.

    It is refused if another layout or numbering fits the labels far better, unless `as_written`.
    """
    path = Path(path)
    return (read_yolo if path.is_dir() else read_coco)(path, dataset, as_written)
