"""A new head's size, strides and scale, from the data and the device."""

import logging
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from rotbench.datasets import Dataset
from rotbench.models.assembled import HEADS
from rotbench.models.heads import HeadShape
from rotbench.training.settings import Training

log = logging.getLogger(__name__)

_CPU_SIZES = (192, 512)
_CPU_WIDTH, _CPU_DEPTH = 64, 2
_USUAL_LONG_SIDE = 1067
# An object's short side, in cells of the finest level: what a head needs, and what it likes.
_FEWEST_CELLS, _AMPLE_CELLS = 1.25, 2.5


@dataclass(frozen=True)
class Sizing:
    shape: HeadShape
    size: int | None


def size_new_head(model: str, dataset: Dataset, training: Training, is_cpu: bool) -> Sizing:
    """What the user left open. A CPU gets the least that the smallest class needs."""
    head = model.partition(":")[0]
    usual = HEADS[head].strides if head in HEADS else (8, 128)
    is_single_level = usual[0] == usual[1]
    strides, size = usual if is_single_level else training.head_strides, training.size
    name, share = _smallest_class(dataset)
    is_light = is_cpu and not training.is_1x
    if is_light and not size:
        native = int(np.median([max(s.source_size or s.size) for s in dataset.samples]))
        finest = strides[0] if strides else 8
        wanted = 32 * math.ceil(_AMPLE_CELLS * finest / share / 32)
        size = min(max(wanted, min(_CPU_SIZES[0], native)), _CPU_SIZES[1] * max(1, finest // 16))
    side = share * (size or _USUAL_LONG_SIDE)
    if not strides:
        finest, coarsest = usual
        if is_light:
            finest = 16 if side >= _AMPLE_CELLS * 16 else 8
            coarsest = 32 if size and size <= 320 else 64
        if side < _FEWEST_CELLS * finest and not training.is_1x:
            finest = 4
        strides = finest, coarsest
    if side < _FEWEST_CELLS * strides[0]:
        log.warning(
            "%s is about %.0f px across here, too small to learn at stride %d: "
            "pass --size %d, or finer --head-strides.",
            *(name, side, strides[0], math.ceil(_AMPLE_CELLS * strides[0] / share)),
        )
    width = training.head_width or (_CPU_WIDTH if is_light else HeadShape.width)
    depth = training.head_depth or (_CPU_DEPTH if is_light else None)
    return Sizing(HeadShape(width, depth, strides), size)


def _smallest_class(dataset: Dataset) -> tuple[str, float]:
    """Its name, and the median of its objects' short sides, as a share of the image's long side."""
    shares = defaultdict(list)
    for sample in dataset.samples:
        long_side = max(sample.source_size or sample.size)
        for item in sample.instances:
            left, top, right, bottom = item.box.tolist()
            shares[item.category].append(min(right - left, bottom - top) / long_side)
    share, category = min((float(np.median(own)), category) for category, own in shares.items())
    return dataset.categories[category].name, max(share, 1e-3)
