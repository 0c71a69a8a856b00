"""An example's objects, in the view that its head sees."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch

from rotbench.datasets.records import Instance, Notes, Sample
from rotbench.datasets.rotated import rotate_sample
from rotbench.evaluation.staging import Staging
from rotbench.geometry import Rotation, box_areas, clip_boxes, masks
from rotbench.geometry.boxes import bounds, outline
from rotbench.models.split import Target
from rotbench.training.angles import Example, Picture

_REMEMBERED_PICTURES = 4096


class Labeller:
    def __init__(self, staging: Staging, labels: list[int]) -> None:
        """`labels` is the head's label for each of the dataset's categories."""
        self.staging, self.labels = staging, labels
        self._outlines = lru_cache(_REMEMBERED_PICTURES)(self._outlines_of)

    def truth(self, example: Example, view: Rotation) -> Sample:
        """The picture's objects in `view`, the rotation from the resized picture."""
        picture = example.picture
        rule = example.augment_boxes and (example.augment_boxes if view.angle % 90 else "corners")
        sample, outlines = self._outlines(picture, rule)
        scale = np.divide(view.source_size, sample.size)
        instances = []
        for item, points in zip(sample.instances, outlines, strict=True):
            if picture.is_mirrored:
                points = (sample.size[0], 0) + points * (-1, 1)
            box = clip_boxes(bounds(view.points(points * scale)), view.size)
            if box_areas(box) > 1e-2:
                instances.append(replace(item, box=box))
        return replace(sample, size=view.size, instances=instances)

    def target(self, example: Example, view: Rotation) -> Target:
        # A head has no way to ignore a region, so crowds are left out, as is usual.
        objects = [item for item in self.truth(example, view).instances if not item.crowd]
        boxes = np.array([item.box for item in objects], np.float32).reshape(-1, 4)
        labels = np.array([self.labels[item.category] for item in objects], np.int64)
        return {"boxes": torch.from_numpy(boxes), "labels": torch.from_numpy(labels)}

    def _outlines_of(self, picture: Picture, rule: str | None) -> tuple[Sample, list[np.ndarray]]:
        """The labelled picture, and points whose bounds are each object's box after any turn."""
        sample = picture.sample
        if rule or sample.angle is not None:
            labelled = self.staging.labelled(sample, picture.angle, Notes())
            return labelled, [_shape(item, rule or "corners") for item in labelled.instances]
        outlined = [_outlined(item, self.staging.boxes) for item in sample.instances]
        rotation = self.staging.rotation(sample, picture.angle)
        labelled = rotate_sample(replace(sample, instances=outlined), rotation, "mask", Notes())
        return labelled, [_shape(item, "mask") for item in labelled.instances]


def _outlined(item: Instance, rule: str) -> Instance:
    """With the shape that the box rule takes it to have, as its mask."""
    has_mask = rule in ("auto", "mask") and item.mask is not None
    return item if has_mask else replace(item, mask=[_shape(item, rule)])


def _shape(item: Instance, rule: str) -> np.ndarray:
    if rule in ("auto", "mask") and item.mask is not None:
        return masks.boundary_points(item.mask)
    return outline(item.box, "corners" if rule == "corners" else "ellipse")
