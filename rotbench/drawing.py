"""Boxes drawn on pictures."""

import colorsys
import zlib
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rotbench.geometry.boxes import box_areas, box_iou
from rotbench.geometry.rotation import Size, size_of
from rotbench.images import scaled_size

# The share of a picture that labels may cover.
_LABEL_SHARE = 0.06


def draw_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    names: Sequence[str] | np.ndarray,
    scores: np.ndarray | None = None,
    fit: int | None = None,
    corners: np.ndarray | None = None,
) -> np.ndarray:
    """A copy of an RGB image with its (N, 4) `xyxy` boxes, and its long side `fit` if given.

    `corners`, (N, 4, 2), are drawn in place of the boxes where they are finite. Labels go to the
    best scores first, and only where there is room; a box's colour still tells its class.
    """
    if fit:
        small = fitted(image, fit)
        scale = np.divide(size_of(small), size_of(image))
        image, boxes = small, boxes * np.tile(scale, 2)
        corners = None if corners is None else corners * scale
    picture = Image.fromarray(image)
    pen = ImageDraw.Draw(picture)
    height = max(10, max(picture.size) // 45)
    thickness = max(2, height // 8)
    order = range(len(boxes)) if scores is None else np.argsort(-scores, kind="stable").tolist()
    texts = [" ".join(str(name).split())[:40] for name in names]
    for index in reversed(order):
        left, top, right, bottom = boxes[index].round().tolist()
        colour = _colour(texts[index])
        if corners is not None and np.isfinite(corners[index]).all():
            pen.polygon(corners[index].ravel().tolist(), outline=colour, width=thickness)
        else:
            edges = left, top, max(left, right - 1), max(top, bottom - 1)
            pen.rectangle(edges, outline=colour, width=thickness)

    placed = np.zeros((0, 4))
    for index in order:
        if boxes[index, 2] - boxes[index, 0] < 2 * height:
            continue
        text = texts[index] if scores is None else f"{texts[index]} {scores[index]:.2f}"
        label = _label(text, _colour(texts[index]), height)
        covered = box_areas(placed).sum() + label.width * label.height
        if len(placed) and covered > _LABEL_SHARE * picture.width * picture.height:
            break
        place = _place_label(label.size, boxes[index], boxes, placed, picture.size)
        if place is not None:
            picture.paste(label, (int(place[0]), int(place[1])))
            placed = np.vstack([placed, place])
    return np.asarray(picture)


def _place_label(
    size: Size, box: np.ndarray, boxes: np.ndarray, labels: np.ndarray, picture_size: Size
) -> np.ndarray | None:
    """The place at a corner of `box` that hides no other label, and the least of any object."""
    left, top, right, bottom = box.round()
    width, height = size
    starts = np.array([(x, y) for y in (top - height, bottom) for x in (left, right - width)])
    starts = np.minimum(starts, np.subtract(picture_size, size)).clip(0)
    places = np.hstack([starts, starts + size])
    places = places[~box_iou(places, labels).any(axis=1)]
    if not len(places):
        return None
    return places[box_iou(places, boxes).sum(axis=1).argmin()]


def fitted(image: np.ndarray, side: int) -> np.ndarray:
    """The image with its long side resized to `side`, quickly rather than well."""
    size = scaled_size(size_of(image), side / max(size_of(image)))
    # Halving is the one area average that OpenCV does fast.
    return cv2.resize(
        cv2.resize(image, (2 * size[0], 2 * size[1])), size, interpolation=cv2.INTER_AREA
    )


def tile(pictures: Sequence[np.ndarray], columns: int, cell: int, gap: int = 8) -> np.ndarray:
    """The pictures, none larger than `cell`, centred in a grid."""
    columns, step = min(columns, len(pictures)), cell + gap
    rows = -(-len(pictures) // columns)
    sheet = np.full((rows * step + gap, columns * step + gap, 3), 40, np.uint8)
    for index, picture in enumerate(pictures):
        width, height = size_of(picture)
        top = gap + index // columns * step + (cell - height) // 2
        left = gap + index % columns * step + (cell - width) // 2
        sheet[top : top + height, left : left + width] = picture
    return sheet


def _colour(name: str) -> tuple[int, ...]:
    hue = zlib.crc32(name.encode(errors="replace")) % 360 / 360
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.6, 1))


@lru_cache(256)
def _label(text: str, colour: tuple[int, ...], height: int) -> Image.Image:
    font = _font(height)
    label = Image.new("RGB", (round(font.getlength(text)) + 4, round(height * 1.25)), colour)
    ImageDraw.Draw(label).text((2, 0), text, "black", font)
    return label


@lru_cache
def _font(height: int) -> ImageFont.FreeTypeFont:
    # Matplotlib's font covers far more scripts than Pillow's own, and importing it is slow.
    package = find_spec("matplotlib")
    assert package and package.origin
    fonts = Path(package.origin).parent / "mpl-data" / "fonts" / "ttf"
    return ImageFont.truetype(fonts / "DejaVuSans.ttf", height)
