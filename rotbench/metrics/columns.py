"""Objects and detections as the columns that the matching kernel reads.

A group stands for one image and class, as `image * classes + label`.
"""

from typing import NamedTuple

import numpy as np

from rotbench.datasets import Dataset
from rotbench.datasets.results import Results
from rotbench.geometry import box_areas
from rotbench.geometry.oriented import box_corners, clockwise, quadrilateral_areas


class Truth(NamedTuple):
    """A dataset's objects, sorted by group."""

    groups: np.ndarray
    xyxy: np.ndarray
    areas: np.ndarray
    corners: np.ndarray
    """(N, 4, 2), clockwise; or none at all, unless the dataset is scored by oriented boxes."""
    crowd: np.ndarray
    difficult: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset) -> Truth:
        label_of = {name: label for label, name in enumerate(dataset.distinct_names)}
        labels = np.array([label_of[name] for name in dataset.names], int)
        objects = [item for sample in dataset.samples for item in sample.instances]
        counts = [len(sample.instances) for sample in dataset.samples]
        groups = np.repeat(np.arange(len(counts)) * len(label_of), counts)
        groups += labels[[item.category for item in objects]]
        order, corners = np.argsort(groups, kind="stable"), np.zeros((0, 4, 2))
        if dataset.iou == "oriented":
            corners = np.array([item.corners for item in objects], float).reshape(-1, 4, 2)
            corners = clockwise(corners[order])
        return cls(
            groups[order],
            np.array([item.box for item in objects], float).reshape(-1, 4)[order],
            np.array([item.area for item in objects], float)[order],
            corners,
            np.array([item.crowd for item in objects], bool)[order],
            np.array([item.difficult for item in objects], bool)[order],
        )

    def quarter_turned(self, sizes: np.ndarray, classes: int) -> Truth:
        """As the objects lie once each image, of (images, 2) `sizes`, is turned by 90 degrees."""
        widths = sizes[self.groups // classes, 0]
        left, top, right, bottom = self.xyxy.T
        corners = self.corners[..., ::-1].copy()
        corners[..., 1] = widths[: len(corners), None] - corners[..., 1]
        xyxy = np.column_stack([top, widths - right, bottom, widths - left])
        return self._replace(xyxy=xyxy, corners=corners)


class Found(NamedTuple):
    """Detections, in the order of their `Results`."""

    groups: np.ndarray
    xyxy: np.ndarray
    areas: np.ndarray
    corners: np.ndarray

    @classmethod
    def of(cls, results: Results, iou: str) -> Found:
        xyxy = np.ascontiguousarray(results.xyxy, float)
        if iou == "oriented":
            corners = box_corners(xyxy)
            if results.corners is not None:
                corners = np.where(np.isnan(results.corners), corners, results.corners)
            corners = np.ascontiguousarray(clockwise(corners))
            areas = quadrilateral_areas(corners)
        else:
            corners, areas = np.zeros((0, 4, 2)), box_areas(xyxy)
        groups = results.samples * len(results.names) + results.labels
        return cls(groups, xyxy, areas.round(6), corners)
