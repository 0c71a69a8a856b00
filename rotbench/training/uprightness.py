"""Fitting the score by which a blend favours upright views. Turning a photo labels it for free."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rotbench.datasets.records import Sample
from rotbench.geometry import Rotation, around_circle, random_angle, signed
from rotbench.geometry.rotation import size_of
from rotbench.images import resize, scaled_size
from rotbench.models.split import SplitDetector
from rotbench.system.processes import progress
from rotbench.system.threads import ahead

MOST_PHOTOS, TURNS = 64, 8
_SPREAD_DEGREES, _RIDGE = 35, 3
# From a fit to targets between 0 and 1, to weights under which two or three views count.
_SHARPNESS = 20


@torch.no_grad()
def fit_uprightness(detector: SplitDetector, samples: Sequence[Sample]) -> Tensor:
    """A ridge regression from a view's mean last map to how near upright it is, as (channels,)."""
    features, angles = [], []
    discs = ahead(lambda sample: _turned_discs(sample, detector), samples)
    for turned in progress(discs, len(samples), "uprightness"):
        maps = [detector.backbone([pixels])[-1] for pixels in turned.values()]
        features.append(torch.cat([level.mean(dim=(2, 3)) for level in maps]).double().cpu())
        angles.append(list(turned))
    targets = torch.from_numpy(np.exp(-((signed(np.array(angles)) / _SPREAD_DEGREES) ** 2)))
    # Only the differences among one photo's turns matter.
    inputs = torch.cat([own - own.mean(dim=0) for own in features])
    targets = (targets - targets.mean(dim=1, keepdim=True)).flatten()
    spread = inputs.std(dim=0)
    spread += 0.2 * spread.mean() + 1e-9
    inputs /= spread
    gram = inputs @ inputs.T + _RIDGE * len(inputs) * torch.eye(len(inputs))
    return (_SHARPNESS * inputs.T @ torch.linalg.solve(gram, targets) / spread).float()


def _turned_discs(sample: Sample, detector: SplitDetector) -> dict[float, np.ndarray]:
    """By their angle from upright. A disc has no corners, so only the scene can tell it."""
    unrotated = sample.source_size or sample.size
    scale = detector.scale(unrotated)
    image = resize(sample.read(), scaled_size(sample.size, scale))
    side = min(*scaled_size(unrotated, scale), *size_of(image))
    left, top = ((length - side) // 2 for length in size_of(image))
    square = np.ascontiguousarray(image[top : top + side, left : left + side])
    start = random_angle(0, sample.id)
    return {
        (sample.angle or 0) + start + turn: Rotation.of(start + turn, (side, side), "disc").image(
            square
        )
        for turn in around_circle(TURNS)
    }
