"""The picture that shows at a glance whether a rotated set's boxes lie on their objects."""

from pathlib import Path

import cv2
import numpy as np

from rotbench.datasets.manifest import CONTACT_SHEET
from rotbench.datasets.oriented import corners_of, has_oriented_labels
from rotbench.datasets.records import Dataset, Sample
from rotbench.drawing import draw_boxes, fitted, tile
from rotbench.geometry import Rotation
from rotbench.geometry.rotation import size_of
from rotbench.images import write_image

_IMAGES = 12
_CELL = 360


class ContactSheet:
    """Evenly spaced images with their boxes, kept as they pass so that none is decoded again."""

    def __init__(self, copies: list[tuple[Sample, Rotation, Path]], root: Path) -> None:
        picks = np.linspace(0, len(copies) - 1, _IMAGES).round().astype(int)
        self._shown = {copies[index][2]: copies[index][:2] for index in picks}
        self._sources = {source.path for source, _ in self._shown.values()}
        self._thumbnails: dict[Path, np.ndarray] = {}
        self._root = root

    def shows(self, source: Sample) -> bool:
        return source.path in self._sources

    def offer(self, path: Path, bgr: np.ndarray) -> None:
        if path in self._shown:
            self._thumbnails[path] = cv2.cvtColor(fitted(bgr, _CELL), cv2.COLOR_BGR2RGB)

    def write(self, dataset: Dataset) -> None:
        pictures = []
        for sample in (sample for sample in dataset.samples if sample.path in self._shown):
            if sample.path not in self._thumbnails:
                source, rotation = self._shown[sample.path]
                self._thumbnails[sample.path] = fitted(rotation.image(source.read()), _CELL)
            picture = self._thumbnails[sample.path]
            scale, corners = np.divide(size_of(picture), sample.size), None
            boxes = sample.boxes * np.tile(scale, 2)
            if has_oriented_labels(dataset):
                corners = np.reshape(list(map(corners_of, sample.instances)), (-1, 4, 2)) * scale
            names = [dataset.categories[instance.category].name for instance in sample.instances]
            pictures.append(draw_boxes(picture, boxes, names, corners=corners))
        write_image(self._root / CONTACT_SHEET, tile(pictures, 4, _CELL))
