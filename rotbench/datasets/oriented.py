"""Labels as oriented boxes: when they are, and each object's four corners."""

from dataclasses import replace

import numpy as np

from rotbench.datasets.records import Dataset, Instance
from rotbench.geometry import masks
from rotbench.geometry.oriented import box_corners, enclosing_corners, is_rectangle, is_tilted


def has_oriented_labels(dataset: Dataset) -> bool:
    """Whether every label is a rectangle and some are tilted, before any rotation of ours."""
    if dataset.rotated:
        return bool(dataset.rotated.get("oriented"))
    has_tilted = False
    for sample in dataset.samples:
        for item in sample.instances:
            if item.mask is not None:
                if (corners := _as_drawn(item)) is None:
                    return False
                has_tilted = has_tilted or is_tilted(corners)
    return has_tilted


def for_iou(dataset: Dataset, iou: str) -> Dataset:
    """The dataset as it is scored under `auto`, `box` or `oriented`."""
    if iou == "box" or (iou == "auto" and not has_oriented_labels(dataset)):
        return dataset
    samples = [
        replace(s, instances=[replace(item, corners=corners_of(item)) for item in s.instances])
        for s in dataset.samples
    ]
    return replace(dataset, samples=samples, iou="oriented")


def corners_of(item: Instance) -> np.ndarray:
    """(4, 2): its rectangle as drawn, else the smallest one round its mask, else its box."""
    if item.mask is None:
        return box_corners(item.box)
    corners = _as_drawn(item)
    return enclosing_corners(masks.boundary_points(item.mask)) if corners is None else corners


def _as_drawn(item: Instance) -> np.ndarray | None:
    if not (isinstance(item.mask, list) and len(item.mask) == 1):
        return None
    [ring] = item.mask
    # Some tools close a polygon by repeating its first point.
    ring = ring[:-1] if ring[0].tolist() == ring[-1].tolist() else ring
    return ring if is_rectangle(ring) else None
