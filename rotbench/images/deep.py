"""Images with more than 8 bits a sample: their contrast on screen, and copies at full depth."""

import io
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin

from rotbench.geometry import Rotation

Levels = tuple[float, float]
"""The values that are shown as black and as white."""

_LEVELS_KEY = "rotbench_levels"
_TAILS = (0.1, 99.9)
_PNG_HEADER_BYTES = 33


def is_deep(image: Image.Image) -> bool:
    if image.mode == "RGB" and image.format in ("PNG", "TIFF"):
        # Pillow has no mode for 16-bit colour, so only its decoder's arguments tell.
        return any(";16" in str(tile[3]) for tile in getattr(image, "tile", ()))
    return image.mode[0] in "IF"


def deep_suffix(image: Image.Image) -> str:
    """The file type that `DeepImage.encode` gives this image."""
    return ".tif" if image.mode in ("I", "F") else ".png"


@dataclass(frozen=True)
class DeepImage:
    """(H, W) or (H, W, 3) `values` of `uint16`, `int32` or `float32`, and their contrast."""

    values: np.ndarray
    levels: Levels

    @classmethod
    def read(cls, image: Image.Image, path: Path, orientation: int) -> Self:
        """Decode an opened image, and apply this EXIF orientation to it."""
        stored = _stored_levels(image)
        if image.mode == "RGB":
            flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
            if (decoded := cv2.imdecode(np.fromfile(path, np.uint8), flags)) is None:
                raise OSError("it is damaged or cut off")
            values = decoded[..., ::-1]
        else:
            values = np.asarray(image, {"I": np.int32, "F": np.float32}.get(image.mode, np.uint16))
        if orientation > 4:
            values = values.swapaxes(0, 1)
        if orientation in (2, 3, 6, 7):
            values = values[:, ::-1]
        if orientation in (3, 4, 7, 8):
            values = values[::-1]
        return cls(np.ascontiguousarray(values), stored or _levels(values))

    def as_rgb(self) -> np.ndarray:
        black, white = self.levels
        shades = np.nan_to_num((self.values.astype(np.float32) - black) * (255 / (white - black)))
        shades = shades.round().clip(0, 255).astype(np.uint8)
        return shades if shades.ndim == 3 else cv2.cvtColor(shades, cv2.COLOR_GRAY2RGB)

    def rotated(self, rotation: Rotation) -> DeepImage:
        """The turned image, with the same levels, and filled with its own black."""
        values = self.values.astype(np.float64 if self.values.dtype == np.int32 else np.float32)
        blank = 1 - rotation.image(np.ones_like(values))
        turned = rotation.image(values) + self.levels[0] * blank
        if self.values.dtype.kind != "f":
            turned = turned.round()
        return DeepImage(turned.astype(self.values.dtype), self.levels)

    def encode(self) -> bytes:
        """A PNG or TIFF file that records the levels, so that every angle gets the same ones."""
        levels = " ".join(map(repr, self.levels))
        if self.values.dtype != np.uint16:
            file = io.BytesIO()
            Image.fromarray(self.values).save(file, "tiff", description=f"{_LEVELS_KEY} {levels}")
            return file.getvalue()
        # OpenCV alone writes 16-bit colour, but no text, so that chunk is added here.
        values = self.values[..., ::-1] if self.values.ndim == 3 else self.values
        png, text = cv2.imencode(".png", values)[1].tobytes(), f"{_LEVELS_KEY}\0{levels}".encode()
        chunk = struct.pack(">I", len(text)) + b"tEXt" + text
        chunk += struct.pack(">I", zlib.crc32(chunk[4:]))
        return png[:_PNG_HEADER_BYTES] + chunk + png[_PNG_HEADER_BYTES:]


def _stored_levels(image: Image.Image) -> Levels | None:
    text = image.info.get(_LEVELS_KEY, "")
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        text = str(image.tag_v2.get(TiffImagePlugin.IMAGEDESCRIPTION)).partition(_LEVELS_KEY)[2]
    if not text:
        return None
    black, white = map(float, text.split())
    return (black, white) if black < white else None


def _levels(values: np.ndarray) -> Levels:
    """The type's own range if the image uses half of it, and else the range that it does use."""
    nominal = 1.0 if values.dtype.kind == "f" else 65535.0
    known = values[np.isfinite(values)]
    if not known.size or known.min() == known.max():
        return 0.0, nominal
    # Without its tails, so that a few dead or hot pixels set nothing.
    black, white = np.percentile(known, _TAILS).tolist()
    if black == white:
        black, white = float(known.min()), float(known.max())
    if black == 0:
        low, high = np.percentile(known[known != 0], _TAILS).tolist()
        if 0 < high - low < low:
            # Zeros far below a narrow band are a border or missing data.
            black, white = low, high
    if black >= 0 and white <= nominal and white - black >= nominal / 2:
        return 0.0, nominal
    return black, white
