"""YOLO's format: one text file an image, with a row for each box, polygon or pose."""

from rotbench.datasets.formats.base import Format, image_folder
from rotbench.datasets.formats.yolo.splits import find
from rotbench.datasets.formats.yolo.writing import write

FORMAT = Format("yolo", "YOLO images with a data.yaml or classes.txt", find, image_folder, write)
