"""One sector of an overhead picture, stood upright.

The picture is taken for a sphere seen through an equidistant lens, and each sector is drawn in
Cassini's projection. That keeps shapes true along the sector's middle line, from the rim right
through the centre, where an unrolled ring would smear them.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from rotbench.detections import Detections
from rotbench.geometry import Size, around_circle, signed
from rotbench.geometry.boxes import bounds
from rotbench.geometry.oriented import box_corners
from rotbench.methods.radial.lens import Lens
from rotbench.methods.views import View

_SECTORS = 8
# Half the field of a usual fisheye. The projection is not sensitive to it.
_HALF_FIELD = np.radians(85)
# In radii: a sector's overlap with each neighbour, and how far it goes on past the centre.
_OVERLAP, _PAST_CENTRE = 0.12, 0.2
# The sectors are enlarged, up to a limit, until together they have this many pictures' pixels.
_PASSES, _MOST_ZOOM = 2.45, 1.4
# Trust falls as an object leans by these degrees, except this many radians from the centre.
_LEAN, _MIDDLE = 45, 0.3
_CUT_TRUST, _CUT_PIXELS = 0.2, 3


@dataclass(frozen=True)
class Sector(View):
    centre: tuple[float, float]
    focal: float
    """Pixels of the picture to a radian."""
    bearing: float
    """Of its middle line, in degrees counter-clockwise from the picture's up."""
    size: Size
    reach: float
    """How far its top edge is from the centre, in its own pixels."""
    zoom: float

    def to_picture(self, points: np.ndarray) -> np.ndarray:
        """(..., 2) points of the sector, in the picture."""
        across = (points[..., 0] - self.size[0] / 2) / (self.focal * self.zoom)
        along = (self.reach - points[..., 1]) / (self.focal * self.zoom)
        right, up = np.sin(across), np.cos(across) * np.sin(along)
        sine = np.maximum(np.hypot(right, up), 1e-12)
        stretch = self.focal * np.arctan2(sine, np.cos(across) * np.cos(along)) / sine
        return (
            np.stack([right * stretch, up * stretch], axis=-1) @ _axes(self.bearing) + self.centre
        )

    def from_picture(self, points: np.ndarray) -> np.ndarray:
        right, up = np.moveaxis((points - self.centre) @ _axes(self.bearing).T / self.focal, -1, 0)
        off_axis = np.hypot(right, up)
        shrink = np.sinc(off_axis / np.pi)
        across, along = np.arcsin(right * shrink), np.arctan2(up * shrink, np.cos(off_axis))
        offsets = np.stack([across, -along], axis=-1) * self.focal * self.zoom
        return offsets + np.array([self.size[0] / 2, self.reach])

    def trust(self, corners: np.ndarray) -> np.ndarray:
        """From 0 to 1, how upright and whole it shows each (N, 4, 2) box of the picture."""
        x, y = (corners.mean(axis=1) - self.centre).T
        lean = signed(np.degrees(np.arctan2(-x, -y)) - self.bearing)
        # Straight below the camera nothing has an up, so every sector is as good as another.
        lean *= np.minimum(np.hypot(x, y) / self.focal / _MIDDLE, 1)
        sides = self.from_picture(_side_middles(corners))
        is_shown = ((sides.mean(axis=1) > 0) & (sides.mean(axis=1) < self.size)).all(axis=1)
        is_past = (sides[..., 0] < _CUT_PIXELS) | (sides + _CUT_PIXELS > self.size).any(axis=-1)
        wholeness = np.where(is_past.any(axis=1), _CUT_TRUST, 1)
        return np.exp(-((lean / _LEAN) ** 2) / 2) * is_shown * wholeness

    def render(self, pixels: np.ndarray) -> np.ndarray:
        width, height = self.size
        grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
        sources = self.to_picture(grid + 0.5) - 0.5
        return cv2.remap(pixels, sources.astype(np.float32), None, cv2.INTER_LINEAR)

    def carry_back(self, found: Detections, size: Size) -> Detections:
        """Each box becomes the rectangle through the middles of its four sides."""
        corners = box_corners(found.xyxy) if found.corners is None else found.corners
        middles = self.to_picture(_side_middles(corners))
        top, right, bottom, left = np.moveaxis(middles, 1, 0)
        down = (bottom - top) / 2
        normal = down[:, ::-1] * (1, -1) / np.maximum(np.hypot(*down.T), 1e-9)[:, None]
        across = normal * ((right - left) / 2 * normal).sum(axis=1, keepdims=True)
        offsets = np.stack([-across - down, across - down, across + down, down - across], axis=1)
        corners = middles.mean(axis=1, keepdims=True) + offsets
        return Detections(bounds(corners), found.scores, found.class_names, corners=corners)


def sectors_of(lens: Lens, size: Size) -> list[Sector]:
    """Overlapping sectors that cover a picture of `size`."""
    focal = lens.radius / _HALF_FIELD
    # A frame that cuts the circle has fewer pixels to spend, so its overlaps are narrower.
    radius = min(lens.radius, np.sqrt(size[0] * size[1] / np.pi))
    bearings = around_circle(_SECTORS)
    ups = np.array([_axes(bearing)[1] for bearing in bearings])
    reaches = ((lens.outline - lens.centre) @ ups.T).max(axis=0).clip(0)
    half_widths = focal * np.arcsin(np.sin(reaches / focal) * np.sin(np.pi / _SECTORS))
    sides = np.column_stack(
        [2 * (half_widths + _OVERLAP * radius), reaches + _PAST_CENTRE * radius]
    )
    zoom = min(np.sqrt(_PASSES * size[0] * size[1] / sides.prod(axis=1).sum()), _MOST_ZOOM)
    sizes = (sides * zoom).astype(int).clip(1).tolist()
    return [
        Sector(lens.centre, focal, bearing, (width, height), reach * zoom, zoom)
        for bearing, (width, height), reach in zip(bearings, sizes, reaches, strict=True)
    ]


def _axes(bearing: float) -> np.ndarray:
    """A sector's right and its up, in the picture."""
    cos, sin = np.cos(np.radians(bearing)), np.sin(np.radians(bearing))
    return np.array([[cos, -sin], [-sin, -cos]], np.float32)


def _side_middles(corners: np.ndarray) -> np.ndarray:
    return (corners + np.roll(corners, -1, axis=1)) / 2
