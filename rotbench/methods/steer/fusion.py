"""Running steer's views, and fusing what they found.

The upright view knows best what the objects are, and a quarter turn knows best where their boxes
end, since only a quarter turn carries a box back without loosening it.
"""

from collections.abc import Callable
from dataclasses import replace

from rotbench.detections import Detections
from rotbench.geometry import box_iou
from rotbench.methods.agreement import mean_boxes, nearest_boxes
from rotbench.methods.steer.planning import Constants, ViewPlan
from rotbench.methods.steer.tiles import choose_tiles
from rotbench.methods.tta import NMS_IOU
from rotbench.methods.views import Views


def detect_planned(plan: ViewPlan, views: Views, boxes: str, constants: Constants) -> Detections:
    """Run the plan. Where a fixed input would shrink its two main views, each also gets tiles."""
    quarter = max(plan.quarters, key=plan.quarters.__getitem__)
    upright = quarter if plan.upright is None else plan.upright
    tiles = choose_tiles(views, upright, quarter, boxes)

    def detect_at(turn: float) -> Detections:
        whole = views.detect_at(turn, boxes)
        if turn not in tiles:
            return whole
        return _averaged([whole, *map(views.detect_in, tiles[turn])], constants.tile_iou)

    return combine(
        plan, detect_at, replace(constants, pull=constants.tiled_pull) if tiles else constants
    )


def combine(
    plan: ViewPlan, detect_at: Callable[[float], Detections], constants: Constants
) -> Detections:
    parts = [detect_at(turn).weighted(factor) for turn, factor in plan.quarters.items()]
    tight = parts[0] if len(parts) == 1 else Detections.join(parts).suppressed(NMS_IOU)
    return tight if plan.upright is None else fuse(detect_at(plan.upright), tight, constants)


def fuse(upright: Detections, tight: Detections, constants: Constants) -> Detections:
    """The upright view's detections, with their boxes drawn towards the tight ones."""
    ious = box_iou(upright.xyxy, tight.xyxy)
    is_same_class = upright.class_names[:, None] == tight.class_names
    confirms = is_same_class & (ious > constants.agreement_iou)
    targets = nearest_boxes(upright.xyxy, tight, constants.agreement_iou, constants.agreement_power)
    # An oriented box comes back exactly, so it has nothing to gain.
    pull = constants.pull if upright.corners is None else 0
    boxes = upright.xyxy + pull * (targets - upright.xyxy)
    support = (confirms * ious * tight.scores).max(axis=1, initial=0)
    scores = (1 - constants.support) * upright.scores + constants.support * support
    unseen = tight[~confirms.any(axis=0)].weighted(constants.unseen)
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
    return kept.replaced(xyxy=mean_boxes(agrees * found.scores**2, found.xyxy, kept.xyxy))
