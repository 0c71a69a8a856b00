"""Which views a roll calls for, and how their detections are fused.

The upright view knows best what the objects are, and a quarter turn knows best where their boxes
end, since only a quarter turn carries a box back without loosening it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rotbench.detections import Detections
from rotbench.geometry import Rotation, Size, box_iou, normalise, signed
from rotbench.geometry.rotation import size_of
from rotbench.images import scaled_size
from rotbench.methods.scaled_image import content_outline
from rotbench.methods.steer.probe import ANGLES, likeliest
from rotbench.methods.tta import NMS_IOU
from rotbench.methods.views import View, Views

_QUARTERS = (0, 90, 180, 270)
_MOST_PASSES = 4
# A tile is worth its pass if it shows objects this much larger than the whole view does.
_LEAST_ZOOM = 1.15
# A box within this share of a tile's side from an edge that cuts the scene is part of an object.
_CUT_MARGIN = 0.02


@dataclass(frozen=True)
class Constants:
    """`scripts/tune_steer.py` searches for these on training images."""

    upright_prior: float = 8.0
    """Real images are level more often than not, so angles near 0 count this much more."""
    level_within: float = 6.0
    """Degrees from a quarter turn within which that turn is the upright view too."""
    least_quarter_share: float = 0.05
    """A quarter turn is run if it is at least this likely to be the nearest one."""
    doubt_power: float = 0.2
    """A quarter turn's scores are scaled by its relative likelihood, to this power."""
    least_confidence: float = 0.5
    """Below this, the estimated upright view is not worth its pass."""
    agreement_iou: float = 0.5
    agreement_power: float = 8.0
    pull: float = 0.85
    """How far a box moves towards the quarter turn's boxes that agree with it."""
    support: float = 0.15
    """How much of a score depends on a quarter turn finding the same thing."""
    unseen: float = 0.5
    """The factor on what only a quarter turn found."""
    tiled_pull: float = 0.6
    """`pull`, where a fixed input has shrunk the quarter turn more than the upright view."""
    tile_iou: float = 0.6
    """Boxes of a view and its tiles that overlap this much are averaged."""


@dataclass(frozen=True)
class ViewPlan:
    """The views to run, each as the turn that is applied to the image."""

    angle: float
    quarters: dict[float, float]
    """With the factor on each one's scores."""
    upright: float | None


@dataclass(frozen=True)
class Tile(View):
    """A window on a turned image, which a fixed input shrinks less than it does the whole."""

    window: Rotation
    is_cut: tuple[bool, ...]
    """Whether the view goes on past its left, top, right and bottom edges."""
    boxes: str

    @classmethod
    def of(cls, view: Rotation, size: Size, centre: np.ndarray, boxes: str) -> "Tile":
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


def choose_views(probabilities: np.ndarray, constants: Constants) -> ViewPlan:
    probabilities = probabilities * np.where(
        np.abs(signed(ANGLES)) <= 3, constants.upright_prior, 1
    )
    probabilities = probabilities / probabilities.sum()
    angle, confidence = likeliest(probabilities)
    nearest = round(angle / 90) % 4
    # Angles just past 45 degrees from the nearest quarter turn are served by it as well.
    is_served = np.abs(signed(ANGLES - angle)) <= 25
    owners = np.where(is_served, nearest, (ANGLES + 45) // 90 % 4)
    shares = np.bincount(owners, probabilities, 4)
    quarters = {
        normalise(-quarter): float(share / shares.max()) ** constants.doubt_power
        for quarter, share in zip(_QUARTERS, shares, strict=True)
        if share >= constants.least_quarter_share
    }
    is_worthwhile = confidence >= constants.least_confidence and len(quarters) < _MOST_PASSES
    is_level = abs(signed(angle - 90 * nearest)) <= constants.level_within
    return ViewPlan(
        angle, quarters, normalise(-round(angle)) if is_worthwhile and not is_level else None
    )


def views_for_known_roll(angle: float, constants: Constants) -> ViewPlan:
    nearest = 90 * round(angle / 90)
    is_level = abs(angle - nearest) <= constants.level_within
    return ViewPlan(
        normalise(angle), {normalise(-nearest): 1.0}, None if is_level else normalise(-angle)
    )


def detect_planned(plan: ViewPlan, views: Views, boxes: str, constants: Constants) -> Detections:
    """Run the plan. Where a fixed input would shrink its two main views, each also gets tiles."""
    quarter = max(plan.quarters, key=plan.quarters.__getitem__)
    upright = quarter if plan.upright is None else plan.upright
    tiles = _tiles(views, upright, quarter, boxes)

    def detect_at(turn: float) -> Detections:
        whole = views.detect_at(turn, boxes)
        if turn not in tiles:
            return whole
        return _averaged([whole, *map(views.detect_in, tiles[turn])], constants.tile_iou)

    return combine(
        plan, detect_at, replace(constants, pull=constants.tiled_pull) if tiles else constants
    )


def _tiles(views: Views, upright: float, quarter: float, boxes: str) -> dict[float, list[Tile]]:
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


def combine(
    plan: ViewPlan, detect_at: Callable[[float], Detections], constants: Constants
) -> Detections:
    parts = [_weighted(detect_at(turn), factor) for turn, factor in plan.quarters.items()]
    tight = parts[0] if len(parts) == 1 else Detections.join(parts).suppressed(NMS_IOU)
    return tight if plan.upright is None else fuse(detect_at(plan.upright), tight, constants)


def fuse(upright: Detections, tight: Detections, constants: Constants) -> Detections:
    """The upright view's detections, with their boxes drawn towards the tight ones."""
    ious = box_iou(upright.xyxy, tight.xyxy)
    agrees = ious > constants.agreement_iou
    confirms = agrees & (upright.class_names[:, None] == tight.class_names)
    weights = agrees * ious**constants.agreement_power * tight.scores.clip(0)
    targets = _mean_boxes(weights, tight, upright)
    # An oriented box comes back exactly, so it has nothing to gain.
    pull = constants.pull if upright.corners is None else 0
    boxes = upright.xyxy + pull * (targets - upright.xyxy)
    support = (confirms * ious * tight.scores).max(axis=1, initial=0)
    scores = (1 - constants.support) * upright.scores + constants.support * support
    unseen = _weighted(tight[~confirms.any(axis=0)], constants.unseen)
    return Detections.join([upright.replaced(xyxy=boxes, scores=scores), unseen])


def _averaged(parts: list[Detections], iou: float) -> Detections:
    """What suppression leaves, each box moved to the mean of those of its class that overlap it."""
    found = Detections.join(parts)
    kept = found.suppressed(iou)
    if kept.corners is not None:
        return kept
    agrees = (box_iou(kept.xyxy, found.xyxy) > iou) & (
        kept.class_names[:, None] == found.class_names
    )
    return kept.replaced(xyxy=_mean_boxes(agrees * found.scores**2, found, kept))


def _mean_boxes(weights: np.ndarray, found: Detections, otherwise: Detections) -> np.ndarray:
    """A weighted mean of `found` for each row of `weights`, or that of `otherwise` if all are 0."""
    totals = weights.sum(axis=1, keepdims=True)
    return np.where(totals > 0, weights @ found.xyxy / np.maximum(totals, 1e-30), otherwise.xyxy)


def _weighted(found: Detections, factor: float) -> Detections:
    return found.replaced(scores=found.scores * factor)
