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

from rotbench.geometry.rotation import size_of
from rotbench.images import scaled_size


def draw_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    names: Sequence[str] | np.ndarray,
    scores: np.ndarray | None = None,
    fit: int | None = None,
) -> np.ndarray:
    """A copy with a labelled box for each object, its long side resized to `fit` if given."""
    if fit:
        small = fitted(image, fit)
        image, boxes = small, boxes * np.tile(np.divide(size_of(small), size_of(image)), 2)
    picture = Image.fromarray(image)
    pen = ImageDraw.Draw(picture)
    height = max(10, max(picture.size) // 45)
    for index in reversed(range(len(boxes))):
        left, top, right, bottom = boxes[index].round().tolist()
        name = " ".join(str(names[index]).split())[:40]
        colour = _colour(name)
        corners = left, top, max(left, right - 1), max(top, bottom - 1)
        pen.rectangle(corners, outline=colour, width=max(2, height // 8))
        if right - left >= 2 * height:
            label = _label(
                name if scores is None else f"{name} {scores[index]:.2f}", colour, height
            )
            picture.paste(label, (int(left), max(0, int(top) - label.height)))
    return np.asarray(picture)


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
