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
# How firmly an object is laid along the radius, where the sectors do not show how it lies.
_STIFFNESS = 0.2


class Radial(Method):
    name = "radial"
    uses = frozenset({"centre"})

    def __init__(self, centre: tuple[float, float] | None = None) -> None:
        self.centre, self.fingerprint = centre, f"radial/{centre}"

    def check(self, detector: Detector) -> Detector:
        refuse_angle_search(self, detector)
        return detector

    def run(self, views: Views) -> Detections:
        to_scaled = np.divide(size_of(views.pixels), views.size)
        sectors = self._sectors(views, to_scaled)
        parts = [views.detect_in(sector) for sector in sectors]
        if not any(map(len, parts)):
            return parts[0]
        groups = Groups.of(parts)
        corners = groups.found.corners[groups.members] * to_scaled
        trust = np.column_stack(
            [sector.trust(corners[:, number]) for number, sector in enumerate(sectors)]
        )
        # Where the sectors together are not trusted, as for a box that each one cuts, scores fall.
        votes = (trust * groups.scores**_SCORE_POWER).sum(axis=1) / trust.sum(axis=1).clip(1)
        x, y = (groups.best.corners.mean(axis=1) - sectors[0].centre / to_scaled).T
        boxes = groups.fitted(trust * groups.scores**2, np.arctan2(y, x), _STIFFNESS)
        found = Detections(
            clip_boxes(boxes.xyxy, views.size),
            votes ** (1 / _SCORE_POWER),
            groups.best.class_names,
            corners=boxes.corners,
        )
        is_in_picture = (found.xyxy[:, 2:] > found.xyxy[:, :2]).all(axis=1)
        return with_repeats_lowered(found[is_in_picture])

    def _sectors(self, views: Views, to_scaled: np.ndarray) -> list[Sector]:
        centre = self.centre
        if centre is not None:
            if not all(0 <= place <= side for place, side in zip(centre, views.size, strict=True)):
                raise RotbenchError(
                    "--centre {:g},{:g} is outside a picture of {} x {}".format(
                        *centre, *views.size
                    )
                )
            centre = centre[0] * to_scaled[0], centre[1] * to_scaled[1]
        return sectors_of(Lens.of(views.pixels, centre), size_of(views.pixels))


def build(name: re.Match[str], options: MethodOptions) -> Method:
    return Radial(options.centre)
