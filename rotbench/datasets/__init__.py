"""Datasets of any format, read into one form, rotated, and written back."""

from rotbench.datasets.formats import FORMATS, register_format
from rotbench.datasets.formats.base import Format, Splits
from rotbench.datasets.load import load_dataset, split_names
from rotbench.datasets.records import Category, Dataset, Instance, Notes, Sample

__all__ = [
    "FORMATS",
    "Category",
    "Dataset",
    "Format",
    "Instance",
    "Notes",
    "Sample",
    "Splits",
    "load_dataset",
    "register_format",
    "split_names",
]
