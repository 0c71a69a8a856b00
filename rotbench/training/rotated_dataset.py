"""A torch dataset of rotated images with tight boxes, for a user's own training loop."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from rotbench.datasets import Dataset, Sample, arguments, load_dataset
from rotbench.datasets.load import TRAINING_SPLITS
from rotbench.datasets.records import Notes
from rotbench.datasets.rotated import rotate_sample
from rotbench.errors import RotbenchError
from rotbench.geometry import BOX_RULES, CANVASES, AngleSet, Rotation, box_areas

BACKGROUND = "__background__"
_COUNTING = -1
# Passes over the images in one epoch, after which the user has probably stopped setting it.
_STALE_PASSES = 3

Target = dict[str, Any]
Item = tuple[Any, Target]


class RotatedDataset(torch.utils.data.Dataset[Item]):
    """Images at new angles each epoch, with tight boxes, in torchvision's detection form.

    An item is `(image, target)`. The image is a float32 `tv_tensors.Image`, (3, H, W), RGB from 0
    to 1. The target holds `boxes` (N, 4), `xyxy` in pixels; `labels` (N,), indices into `classes`;
    the boxes' `area` and `iscrowd` (N,); the item's index as `image_id`; its `angle`, in degrees
    counter-clockwise; and how many objects were `dropped` for lying off the canvas.

    Args:
        source: A COCO, VOC or YOLO source of unrotated images, or a loaded `Dataset`.
        split: The source's split. By default its training split, or its only one.
        angles: `random` for the whole circle, or a list or `START:STOP:STEP` to draw from.
        upright_share: The chance, from 0 to 1, that an image is left level.
        boxes: How rotated objects are boxed: `auto`, `mask`, `ellipse` or `corners`.
        canvas: `expand`, `crop` or `disc`.
        seed: With the epoch and the index, it decides the angle.
        transforms: Called as `transforms(image, target)` after the rotation.
    """

    def __init__(
        self,
        source: Dataset | Path | str,
        split: str | None = None,
        *,
        angles: AngleSet | str = "random",
        upright_share: float = 0.2,
        boxes: str = "auto",
        canvas: str = "expand",
        seed: int = 0,
        transforms: Callable[[Any, Target], Item] | None = None,
    ) -> None:
        arguments.choice(boxes, BOX_RULES, "boxes")
        arguments.choice(canvas, CANVASES, "canvas")
        if not 0 <= upright_share <= 1:
            raise RotbenchError(f"upright_share: expected 0 to 1, got {upright_share!r}")
        self.angles = AngleSet.parse(angles) if isinstance(angles, str) else angles
        self.upright_share, self.boxes, self.canvas = upright_share, boxes, canvas
        self.seed, self.transforms = _whole_number("seed", seed), transforms

        dataset = _training_set(source, split)
        names = dataset.distinct_names
        self.classes = [BACKGROUND, *names]
        """The name of each label. Its length is a torchvision detector's `num_classes`."""
        self._labels = [1 + names.index(name) for name in dataset.names]
        self.samples = [_without_crowds(sample) for sample in dataset.samples]
        """The unrotated images, with their own ids and paths, by `image_id`."""
        crowds = sum(item.crowd for sample in dataset.samples for item in sample.instances)
        self.notes = dataset.notes + Notes({"crowd regions left out": crowds})
        """How many things were left out or substituted in reading the labels."""

        self._rank = int(os.environ.get("RANK", 0))
        self._epoch = torch.tensor(_COUNTING)
        self._reads = torch.zeros(len(self.samples), dtype=torch.int64)
        self._share()

    def _share(self) -> None:
        # A worker has its own copy of the dataset, which ends with it or never hears of a new
        # epoch. Shared memory is the same in all of them, whether they were forked or spawned.
        self._epoch.share_memory_()
        self._reads.share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # `pickle` and `deepcopy` give tensors in private memory.
        vars(self).update(state)
        self._share()

    def set_epoch(self, epoch: int) -> None:
        """Fix the angles to this epoch's, in every worker. Call it before iterating the loader.

        Until it is first called, each read of an image moves that image on to its next epoch.
        """
        self._epoch.fill_(_whole_number("epoch", epoch))
        self._reads.zero_()

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Item:
        index = range(len(self))[index]
        sample, angle = self.samples[index], self._next_angle(index)
        rotation = Rotation.of(angle, sample.size, self.canvas)
        objects = rotate_sample(sample, rotation, self.boxes, Notes())
        boxes = objects.boxes.astype(np.float32)
        labels = np.array([self._labels[item.category] for item in objects.instances], np.int64)
        # torchvision's detectors refuse a box with no width, which float32 can make of a sliver.
        has_area = box_areas(boxes) > 0
        boxes, labels = boxes[has_area], labels[has_area]

        pixels = np.array(rotation.image(sample.read()).transpose(2, 0, 1), np.float32, order="C")
        image = tv_tensors.Image(torch.from_numpy(pixels).div_(255))
        width, height = rotation.size
        target = {
            "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(height, width)),
            "labels": torch.from_numpy(labels),
            "area": torch.from_numpy(box_areas(boxes)),
            "iscrowd": torch.zeros(len(boxes), dtype=torch.int64),
            "image_id": index,
            "angle": angle,
            "dropped": len(sample.instances) - len(boxes),
        }
        return self.transforms(image, target) if self.transforms else (image, target)

    def _next_angle(self, index: int) -> float:
        epoch, reads = int(self._epoch), int(self._reads[index])
        self._reads[index] = reads + 1
        rank = 0
        if epoch == _COUNTING:
            # Each process of a distributed run counts alone, and must not repeat another's angles.
            epoch, rank = reads, self._rank
        elif reads >= _STALE_PASSES and self._reads.sum() > _STALE_PASSES * len(self):
            warnings.warn(
                f"RotatedDataset is repeating the angles of epoch {epoch}; "
                f"call set_epoch before every epoch",
                stacklevel=3,
            )
        random = np.random.default_rng([self.seed, epoch, index, rank])
        if random.random() < self.upright_share:
            return 0.0
        if self.angles.fixed:
            return float(random.choice(self.angles.fixed))
        return int(random.integers(360_000)) / 1000

    @staticmethod
    def collate(batch: Sequence[Item]) -> tuple[list[Any], list[Target]]:
        """A DataLoader's `collate_fn`: a list of images, whose sizes differ, and one of targets."""
        return [image for image, _ in batch], [target for _, target in batch]


def _training_set(source: Dataset | Path | str, split: str | None) -> Dataset:
    if not isinstance(source, Dataset):
        source = load_dataset(source, split, prefer=TRAINING_SPLITS)
    elif split is not None:
        raise RotbenchError("split: a loaded Dataset is one split already; pass its path instead")
    if source.rotated is not None:
        raise RotbenchError(
            f"{source.source}: is already rotated, and a second turn would loosen its boxes; "
            f"pass the set that it was made from"
        )
    source.check_images()
    return source


def _without_crowds(sample: Sample) -> Sample:
    # torchvision's detectors have no way to ignore a region.
    return replace(sample, instances=[item for item in sample.instances if not item.crowd])


def _whole_number(name: str, value: int) -> int:
    if not isinstance(value, int | np.integer) or value < 0:
        raise RotbenchError(f"{name}: expected a whole number from 0, got {value!r}")
    return int(value)
