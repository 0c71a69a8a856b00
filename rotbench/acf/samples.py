"""Training samples for one angle: crops of the objects, and windows of background."""

from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np

from rotbench.acf.cascade import Cascade, Hits, scan
from rotbench.acf.channels import CELL, CONTEXT_CELLS, aggregate_channels
from rotbench.acf.pyramid import (
    SCALES_PER_OCTAVE,
    Level,
    build_pyramid,
    resampled,
    resized_to_cells,
)
from rotbench.acf.suppression import suppress
from rotbench.acf.window import Window
from rotbench.geometry import Rotation, box_iou
from rotbench.geometry.angles import cos_sin
from rotbench.geometry.boxes import turned_sides
from rotbench.geometry.rotation import size_of

NEGATIVES_PER_VIEW = 25

_JITTER_DEGREES = 4
_BACKGROUND_IOU = 0.2
_MINING_OVERLAP = 0.65


@dataclass(frozen=True, eq=False)
class Example:
    """One upright RGB image, with the `xyxy` boxes of the class and those to ignore."""

    read: Callable[[], np.ndarray]
    boxes: np.ndarray
    ignored: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))


def object_patches(
    example: Example,
    window: Window,
    angle: float,
    *,
    copies: int,
    symmetric: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """Squares of cells centred on each object turned by `angle`, `copies` for each.

    Every other copy is mirrored if the class allows it. After those first one or two, copies are
    jittered by up to half a step of the search, and may have a rotated canvas's black border.
    """
    image, patches = example.read(), []
    for box in example.boxes:
        for copy in range(copies):
            mirrored = symmetric and copy % 2 == 1
            jitter = rng.uniform(-1, 1, 4) * (copy > symmetric)
            scale = window.scale_of(box) * 2 ** (jitter[0] / 2 / SCALES_PER_OCTAVE)
            centre = (box[:2] + box[2:]) / 2 + jitter[1:3] * scale * CELL / 2
            turn = (-angle if mirrored else angle) + jitter[3] * _JITTER_DEGREES
            border = cv2.BORDER_CONSTANT if jitter.sum() > 0 else cv2.BORDER_REPLICATE
            cells = 2 * (window.reach + CONTEXT_CELLS)
            crop = _turned_square(image, centre, round(cells * CELL * scale), turn, border)
            patches.append(_as_in_pyramid(cv2.flip(crop, 1) if mirrored else crop, cells, rng))
    return np.stack(patches)


def _turned_square(
    image: np.ndarray, centre: np.ndarray, side: int, angle: float, border: int
) -> np.ndarray:
    side = max(side, 1)
    # On whole pixels, so that an upright crop is a copy, as sharp as the image.
    x, y = np.round(centre - side / 2) + (side - 1) / 2
    matrix = cv2.getRotationMatrix2D((x, y), angle, 1)
    matrix[:, 2] += (side - 1) / 2 - np.array([x, y])
    return cv2.warpAffine(image, matrix, (side, side), borderMode=border)


def _as_in_pyramid(crop: np.ndarray, cells: int, rng: np.random.Generator) -> np.ndarray:
    """Resampled from a nearby scale, or the trees would learn that objects are the sharp ones."""
    real = round(cells * 2 ** rng.uniform(-0.5, 0.5))
    return resampled(aggregate_channels(resized_to_cells(crop, (real, real))), (cells, cells))


def patch_values(patches: np.ndarray, features: np.ndarray) -> np.ndarray:
    middle = patches.shape[1] // 2
    rows, columns, channels = features.T
    return patches[:, middle + rows, middle + columns, channels]


def background_values(
    example: Example,
    window: Window,
    angle: int,
    features: np.ndarray,
    cascade: Cascade | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """The features of some of a cascade's false detections or, with no cascade, random windows."""
    image = example.read()
    # A forest meets scenes that are turned as its object is, and scenes at every other angle.
    rotation = Rotation.of(angle if rng.random() < 0.5 else rng.uniform(0, 360), size_of(image))
    padding = window.reach - int(window.inset(angle).min())
    pyramid = build_pyramid(rotation.image(image), window.sides, padding)
    hits = _random_hits(pyramid, window, angle, rng) if cascade is None else scan(cascade, pyramid)
    placed = hits.placed(pyramid)
    free = np.flatnonzero(_is_background(placed, example, window, angle, rotation))
    rectangles = window.rectangles(placed[free])
    chosen = free[suppress(rectangles, hits.margins[free], _MINING_OVERLAP, NEGATIVES_PER_VIEW)]
    rows, columns, channels = features.T.astype(np.intp)
    values = np.empty((len(chosen), len(features)), np.uint8)
    for sample, index in zip(values, chosen, strict=True):
        column, row = hits.corners[index] + padding
        sample[:] = pyramid[hits.levels[index]].cells[row + rows, column + columns, channels]
    return values


def _random_hits(
    pyramid: list[Level], window: Window, angle: int, rng: np.random.Generator
) -> Hits:
    inset = window.inset(angle)
    room = np.array([level.size for level in pyramid], int).reshape(-1, 2) - 2 * inset + 1
    levels = np.flatnonzero((room > 0).all(axis=1)).repeat(NEGATIVES_PER_VIEW // 2)
    corners = inset + rng.integers(room[levels])
    return Hits(levels, corners, np.full(len(levels), angle), rng.random(len(levels)))


def _is_background(
    placed: np.ndarray, example: Example, window: Window, angle: int, rotation: Rotation
) -> np.ndarray:
    centres = rotation.inverse.points(placed[:, :2])
    sides = turned_sides(np.array(window.sides), *cos_sin(angle - rotation.angle), "ellipse")
    halves = placed[:, 2:3] * sides / 2
    boxes = np.concatenate([centres - halves, centres + halves], axis=1)
    overlaps = box_iou(boxes, np.concatenate([example.boxes, example.ignored])) > _BACKGROUND_IOU
    # A crowd's box is far larger than its members, so IoU alone would let them through.
    points, ignored = centres[:, None], example.ignored
    within = np.all((points > ignored[:, :2]) & (points < ignored[:, 2:]), axis=2)
    return ~np.any(np.column_stack([overlaps, within]), axis=1)
