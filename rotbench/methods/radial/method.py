"""Radial as a method: cut the picture into sectors, and merge what they found."""

import re

import numpy as np

from rotbench.detections import Detections
from rotbench.detector import Detector
from rotbench.errors import RotbenchError
from rotbench.geometry import clip_boxes
from rotbench.geometry.rotation import size_of
from rotbench.methods.agreement import Groups, with_repeats_lowered
from rotbench.methods.method import Method, MethodOptions, refuse_angle_search
from rotbench.methods.radial.lens import Lens
from rotbench.methods.radial.sector import Sector, sectors_of
from rotbench.methods.views import Views

# A power mean: one sector that is sure of an object outweighs another that missed it.
_SCORE_POWER = 4
_ENOUGH_TRUST = 0.6
# How firmly an object is laid along the radius, where the sectors do not show how it lies.
_STIFFNESS = 0.1


class Radial(Method):
    name = "radial"
    uses = frozenset({"centre"})

    def __init__(self, centre: tuple[float, float] | None = None) -> None:
        self.centre, self.fingerprint = centre, f"radial/{centre}"

    def check(self, detector: Detector) -> Detector:
        refuse_angle_search(self, detector)
        return detector

    def plan(self, views: Views) -> list[Sector]:
        centre, size = self.centre, size_of(views.pixels)
        if centre is not None:
            (x, y), (width, height) = centre, views.size
            if not (0 <= x <= width and 0 <= y <= height):
                raise RotbenchError(
                    f"--centre {x:g},{y:g} is outside a picture of {width} x {height}"
                )
            centre = x * size[0] / width, y * size[1] / height
        key = self.fingerprint, views.quarter_turn
        return views.shared(key, lambda _: sectors_of(Lens.of(views.pixels, centre), size))

    def run(self, views: Views) -> Detections:
        sectors, to_scaled = self.plan(views), np.divide(size_of(views.pixels), views.size)
        parts = [views.detect_in(sector) for sector in sectors]
        if not any(map(len, parts)):
            return parts[0]
        groups = Groups.of(parts)
        corners = groups.corners[groups.members] * to_scaled
        trust = np.column_stack(
            [sector.trust(corners[:, number]) for number, sector in enumerate(sectors)]
        )
        votes = (trust * groups.scores**_SCORE_POWER).sum(axis=1) / (trust.sum(axis=1) + 1e-12)
        # A box that only distrusted sectors found is most often the cut-off end of an object.
        credit = ((trust * (groups.agreement > 0)).max(axis=1) / _ENOUGH_TRUST).clip(0, 1)
        x, y = (groups.leading_boxes.centres - sectors[0].centre / to_scaled).T
        boxes = groups.fitted(trust * groups.scores**2, np.arctan2(y, x), _STIFFNESS)
        found = Detections(
            clip_boxes(boxes.xyxy, views.size),
            credit * votes ** (1 / _SCORE_POWER),
            groups.class_names,
            corners=boxes.corners,
        )
        is_in_picture = (found.xyxy[:, 2:] > found.xyxy[:, :2]).all(axis=1)
        return with_repeats_lowered(found[is_in_picture])


def build(name: re.Match[str], options: MethodOptions) -> Method:
    return Radial(options.centre)
