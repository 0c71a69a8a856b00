"""COCO, PASCAL VOC and YOLO datasets, read into one form, rotated, and written back."""

from rotbench.datasets.load import FORMATS, load_dataset, split_names
from rotbench.datasets.records import Category, Dataset, Instance, Sample

__all__ = ["FORMATS", "Category", "Dataset", "Instance", "Sample", "load_dataset", "split_names"]
