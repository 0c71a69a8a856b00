"""Merging what several views found by where they agree, in place of suppression.

Each object is taken as an ellipse. A view's box gives its extent along that view's two axes, and
nothing about how it leans between them. Views at other angles tell that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rotbench.detections import Detections
from rotbench.geometry import box_iou, nms
from rotbench.geometry.boxes import centres_to_xyxy, turned_sides
from rotbench.geometry.oriented import rectangle_corners
from rotbench.system.compiled import inlined, kernel

# Boxes agree above this IoU, allowing for an ellipse that leans this much of the most that it can.
_LEAST_IOU, _MOST_LEAN = 0.4, 0.9
# Noise must not make an object much thinner than any view saw it.
_THINNEST = 0.6
# A box that overlaps a better one this much is probably a repeat, and its score is lowered.
_REPEAT_IOU, _REPEAT_FACTOR = 0.6, 0.3


@dataclass(frozen=True)
class Boxes:
    """Oriented boxes in the form that the sums need."""

    centres: np.ndarray
    """(..., 2)"""
    halves: np.ndarray
    """(..., 2): half the side along the direction, and half the side across it."""
    directions: np.ndarray
    """(...): radians from the x axis towards the y axis."""

    @classmethod
    def of(cls, corners: np.ndarray) -> Self:
        along = (corners[:, 1] - corners[:, 0] + corners[:, 2] - corners[:, 3]) / 4
        across = (corners[:, 3] - corners[:, 0] + corners[:, 2] - corners[:, 1]) / 4
        halves = np.column_stack([np.hypot(*along.T), np.hypot(*across.T)])
        return cls(corners.mean(axis=1), halves, np.arctan2(along[:, 1], along[:, 0]))

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.centres[rows], self.halves[rows], self.directions[rows])

    @property
    def corners(self) -> np.ndarray:
        return rectangle_corners(self.centres, 2 * self.halves, -np.degrees(self.directions))

    @property
    def xyxy(self) -> np.ndarray:
        """The upright bounds of the ellipse within each."""
        cos, sin = np.cos(self.directions)[:, None], np.sin(self.directions)[:, None]
        sides = turned_sides(2 * self.halves, cos, sin, "ellipse")
        return centres_to_xyxy(np.hstack([self.centres, sides]))


@dataclass(frozen=True)
class Groups:
    """G objects, each with at most one box from each of V views."""

    found: Detections
    """Every view's detections."""
    corners: np.ndarray
    """Those of `found`."""
    leaders: np.ndarray
    """(G,): the row in `found` of each object's best box."""
    members: np.ndarray
    """(G, V): rows in `found`. Where a view has none, the leader stands in."""
    agreement: np.ndarray
    """(G, V): each member's IoU with what the leader predicts for its view; 0 for none."""

    @classmethod
    def of(cls, parts: Sequence[Detections]) -> Self:
        """Group oriented detections, one part for each view, class by class and best first."""
        found = Detections.join(parts)
        views = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        corners = np.asarray(found.corners)
        boxes = Boxes.of(corners)
        classes = np.unique(found.class_names, return_inverse=True)[1]
        order = np.lexsort((-found.scores, classes))
        table = np.column_stack([boxes.centres, boxes.halves, boxes.directions])[order]
        leaders, members, agreement = _group(
            table, found.scores[order], classes[order], views[order], len(parts)
        )
        return cls(found, corners, order[leaders], order[members], agreement)

    @property
    def scores(self) -> np.ndarray:
        """(G, V): each view's score for each object."""
        return self.found.scores[self.members].clip(0) * (self.agreement > 0)

    @property
    def class_names(self) -> np.ndarray:
        return self.found.class_names[self.leaders]

    @property
    def leading_boxes(self) -> Boxes:
        return Boxes.of(self.corners[self.leaders])

    def fitted(self, weights: np.ndarray, directions: np.ndarray, stiffness: float) -> Boxes:
        """The box round the ellipse that best explains the members, given (G, V) `weights`.

        What the views leave open is settled by laying its axes along (G,) `directions`, which
        counts as `stiffness` of the evidence.
        """
        members = Boxes.of(self.corners)[self.members]
        weights = self._shares(weights)
        # An ellipse's squared half-extent at angle t is size + stretch cos 2t + lean sin 2t.
        doubled = 2 * (members.directions - directions[:, None])
        axes = np.stack([np.cos(doubled), np.sin(doubled)], axis=-1)
        squares = members.halves**2
        size = (weights * squares.mean(axis=-1)).sum(axis=1)
        excess = (squares[..., 0] - squares[..., 1]) / 2
        normal = np.einsum("gv,gvi,gvj->gij", weights, axes, axes) + np.diag([1e-6, stiffness])
        measured = np.einsum("gv,gvi->gi", weights * excess, axes)
        stretch, lean = np.linalg.solve(normal, measured[..., None])[..., 0].T
        thinnest = _THINNEST**2 * np.where(weights[..., None] > 0, squares, np.inf).min(axis=(1, 2))
        spread = np.minimum(np.hypot(stretch, lean), size - thinnest)
        return Boxes(
            np.einsum("gv,gvi->gi", weights, members.centres),
            np.sqrt(np.column_stack([size + spread, size - spread]).clip(0)),
            directions + np.arctan2(lean, stretch) / 2,
        )

    def mean_xyxy(self, weights: np.ndarray) -> np.ndarray:
        return np.einsum("gv,gvi->gi", self._shares(weights), self.found.xyxy[self.members])

    def _shares(self, weights: np.ndarray) -> np.ndarray:
        # A detector may give a score of 0, and its box must come through all the same.
        weights = (weights + 1e-100) * (self.agreement > 0)
        return weights / weights.sum(axis=1, keepdims=True)


def sureness(found: Detections) -> float:
    """About how many things the detector is sure of. It is highest in the most upright view."""
    return float((found.scores.clip(0, 1) ** 8).sum()) + 1e-100


def with_repeats_lowered(found: Detections) -> Detections:
    factors = np.full(len(found), _REPEAT_FACTOR)
    factors[nms(found.xyxy, found.scores, found.class_names, _REPEAT_IOU)] = 1
    return found.replaced(scores=found.scores * factors)


def nearest_boxes(
    xyxy: np.ndarray, tight: Detections, least_iou: float, power: float
) -> np.ndarray:
    """For each box, the mean of the `tight` ones that overlap it, or itself if none does.

    Their classes do not matter: a view can find where an object ends and yet misname it.
    """
    ious = box_iou(xyxy, tight.xyxy)
    return mean_boxes((ious > least_iou) * ious**power * tight.scores.clip(0), tight.xyxy, xyxy)


def mean_boxes(weights: np.ndarray, xyxy: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """A weighted mean of `xyxy` for each row of `weights`, or that of `otherwise` if all are 0."""
    totals = weights.sum(axis=1, keepdims=True)
    return np.where(totals > 0, (weights / np.where(totals > 0, totals, 1)) @ xyxy, otherwise)


@inlined
def _agreement(leader: np.ndarray, other: np.ndarray) -> float:
    """The IoU, in the other's view, of its box and the nearest that the leader's allows."""
    cos, sin = np.cos(other[4] - leader[4]), np.sin(other[4] - leader[4])
    size = (leader[2] ** 2 + leader[3] ** 2) / 2
    excess = (leader[2] ** 2 - leader[3] ** 2) / 2 * (cos**2 - sin**2)
    freedom = _MOST_LEAN * leader[2] * leader[3] * abs(2 * cos * sin)
    excess = min(max((other[2] ** 2 - other[3] ** 2) / 2, excess - freedom), excess + freedom)
    along, across = np.sqrt(max(size + excess, 0)), np.sqrt(max(size - excess, 0))
    x, y = other[0] - leader[0], other[1] - leader[1]
    cos, sin = np.cos(other[4]), np.sin(other[4])
    shared = _overlap(x * cos + y * sin, along, other[2])
    shared *= _overlap(y * cos - x * sin, across, other[3])
    return shared / max(4 * (along * across + other[2] * other[3]) - shared, 1e-12)


@inlined
def _overlap(offset: float, first_half: float, second_half: float) -> float:
    return max(min(first_half + second_half - abs(offset), 2 * first_half, 2 * second_half), 0.0)


@kernel
def _group(
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    views: np.ndarray,
    view_count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count = len(boxes)
    members, agreement = np.empty((count, view_count), np.int64), np.zeros((count, view_count))
    is_free = np.ones(count, np.bool_)
    for leader in range(count):
        if not is_free[leader]:
            continue
        members[leader], agreement[leader, views[leader]] = leader, 1
        for other in range(leader + 1, count):
            view = views[other]
            if classes[other] != classes[leader]:
                break
            if not is_free[other] or view == views[leader]:
                continue
            iou = _agreement(boxes[leader], boxes[other])
            rival = agreement[leader, view] * scores[members[leader, view]]
            if iou > _LEAST_IOU and iou * scores[other] > rival:
                members[leader, view], agreement[leader, view] = other, iou
        is_free[members[leader]] = False
        is_free[leader] = True
    leaders = np.flatnonzero(is_free)
    return leaders, members[leaders], agreement[leaders]
