"""PASCAL VOC's format: one XML file an image, and object masks where they exist."""

from rotbench.datasets.formats.base import Format
from rotbench.datasets.formats.voc.splits import find
from rotbench.datasets.formats.voc.writing import image_folder, write

FORMAT = Format("voc", "PASCAL VOC XML", find, image_folder, write)
