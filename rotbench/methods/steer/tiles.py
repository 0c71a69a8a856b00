"""Windows on steer's views, for a model whose fixed input would shrink the whole."""

from dataclasses import dataclass

import numpy as np

from rotbench.detections import Detections
from rotbench.geometry import Rotation, Size
from rotbench.geometry.rotation import size_of
from rotbench.images import scaled_size
from rotbench.methods.scaled_image import content_outline
from rotbench.methods.views import View, Views

# A tile is worth its pass if it shows objects this much larger than the whole view does.
_LEAST_ZOOM = 1.15
# A box within this share of a tile's side from an edge that cuts the scene is part of an object.
_CUT_MARGIN = 0.02


@dataclass(frozen=True)
class Tile(View):
    """A window on a turned image, which a fixed input shrinks less than it does the whole."""

    window: Rotation
    is_cut: tuple[bool, ...]
    """Whether the view goes on past its left, top, right and bottom edges."""
    boxes: str

    @classmethod
    def of(cls, view: Rotation, size: Size, centre: np.ndarray, boxes: str) -> Tile:
        """The tile of `size` that is within `view`, and nearest to a point of the image."""
        sides = np.minimum(size, view.size)
        spare = view.size - sides
        corner = np.clip(np.round(view.points(centre) - sides / 2), 0, spare)
        x, y = view.inverse.points(corner + sides / 2).tolist()
        width, height = sides.tolist()
        window = Rotation(
            view.angle, view.source_size, (width, height), (x, y), (width / 2, height / 2)
        )
        return cls(window, (*(corner > 0), *(corner < spare)), boxes)

    def render(self, pixels: np.ndarray) -> np.ndarray:
        return self.window.image(pixels)

    def carry_back(self, found: Detections, size: Size) -> Detections:
        shares = found.xyxy / (self.window.size * 2)
        touches = np.hstack([shares[:, :2], 1 - shares[:, 2:]]) < _CUT_MARGIN
        return found[~(touches & self.is_cut).any(axis=1)].rotated(self.window.inverse, self.boxes)


def choose_tiles(
    views: Views, upright: float, quarter: float, boxes: str
) -> dict[float, list[Tile]]:
    """By turn, the tiles that are worth a pass. At a scale where every turn fits there are none."""
    input_size = views.detector.input_size
    if input_size is None:
        return {}
    size = size_of(views.pixels)
    view = Rotation.around(upright, size, content_outline(views.pixels))
    canvas = Rotation.of(quarter, size)
    # Lengths are in inputs. No tile is enlarged, nor shown finer than the image was given.
    short, long = sorted(np.divide(view.size, input_size).tolist())
    length = max(short, 1.0, size[0] / views.size[0])
    if long >= _LEAST_ZOOM * length:
        tile_size = scaled_size(input_size, length)
        half = np.minimum(tile_size, view.size) / 2
        ends = view.inverse.points(np.array([half, view.size - half]))
        turned = {quarter: canvas, upright: view}
        return {
            turn: [Tile.of(rotation, tile_size, end, boxes) for end in ends]
            for turn, rotation in turned.items()
        }
    # The quarter turn's corners are mostly blank, so its middle can have the upright view's scale.
    length = max(long, 1.0)
    if np.divide(canvas.size, input_size).max() >= _LEAST_ZOOM * length:
        middle = np.array(view.source_centre)
        return {quarter: [Tile.of(canvas, scaled_size(input_size, length), middle, boxes)]}
    return {}
