"""A method of your own: `rotbench eval SOURCE --method py:examples.mirror_method:MirrorTta`."""

from dataclasses import dataclass

import rotbench


@dataclass(frozen=True)
class Mirror(rotbench.View):
    def render(self, pixels):
        return pixels[:, ::-1]

    def carry_back(self, found, size):
        boxes = found.xyxy[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (size[0], 0, size[0], 0)
        return rotbench.Detections(boxes, found.scores, found.class_names)


class MirrorTta(rotbench.Method):
    """The image, its half turn and its mirror image: three passes."""

    name = "mirror-tta"

    def run(self, views):
        parts = [views.detect_at(0), views.detect_at(180), views.detect_in(Mirror())]
        return rotbench.Detections.join(parts).suppressed(0.5)
