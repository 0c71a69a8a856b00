"""Rotations, canvases, box rules and angle sets."""

from rotbench.geometry.angles import AngleSet, around_circle, normalise, random_angle, signed
from rotbench.geometry.boxes import BOX_RULES, box_areas, box_iou, clip_boxes, nms
from rotbench.geometry.rotation import CANVASES, Rotation, Size

__all__ = [
    "BOX_RULES",
    "CANVASES",
    "AngleSet",
    "Rotation",
    "Size",
    "around_circle",
    "box_areas",
    "box_iou",
    "clip_boxes",
    "nms",
    "normalise",
    "random_angle",
    "signed",
]
