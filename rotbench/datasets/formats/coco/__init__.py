"""COCO's format: one JSON file a split."""

from rotbench.datasets.formats.base import Format, image_folder
from rotbench.datasets.formats.coco.reading import find
from rotbench.datasets.formats.coco.writing import write

FORMAT = Format("coco", "COCO JSON", find, image_folder, write)
