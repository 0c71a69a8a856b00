"""Fitting the score by which a blend favours upright views. Turning a photo labels it for free."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rotbench import __version__
from rotbench.datasets.records import Sample
from rotbench.geometry import Rotation, around_circle, random_angle, signed
from rotbench.geometry.rotation import size_of
from rotbench.images import resize, scaled_size
from rotbench.models.blend import NEW_HEAD_SHARES, Blend
from rotbench.models.split import SplitDetector
from rotbench.system.files import file_stamp, fingerprint
from rotbench.system.processes import progress
from rotbench.system.threads import ahead
from rotbench.training.cache import FeatureCache, Features

_MOST_PHOTOS, _TURNS = 64, 8
_SPREAD_DEGREES, _RIDGE = 35, 3
# From a fit to targets between 0 and 1, to weights under which two or three views count.
_SHARPNESS = 20


class Uprightness:
    """The score that all arms of a training share: the detector's own, or else a new one."""

    def __init__(
        self, detector: SplitDetector, samples: Sequence[Sample], cache: FeatureCache | None
    ) -> None:
        self._detector, self._cache = detector, cache
        self._samples = samples[:: math.ceil(len(samples) / _MOST_PHOTOS)]
        self.passes = len(self._samples) * _TURNS
        """Of the backbone, in fitting it."""
        self.blend = Blend([level.channels for level in detector.backbone.levels], NEW_HEAD_SHARES)
        """Holds the score, for pooling. Its shares are not used."""
        self.blend.to(detector.backbone.device)
        photos = [(s.id, s.path, file_stamp(s.path), detector.scale(s.size)) for s in self._samples]
        made_from = detector.blend.uprightness.tolist() if detector.blend else photos
        self.key = fingerprint(__version__, detector.backbone.identity, made_from)

    def recall(self) -> bool:
        """Take the score from the detector or the cache, if either has it."""
        if self._detector.blend:
            self.blend.uprightness.copy_(self._detector.blend.uprightness)
        elif self._cache and self._cache.holds(self.key) and (kept := self._cache.read(self.key)):
            self.blend.uprightness.copy_(kept.maps[0].flatten())
        else:
            return False
        return True

    def fit(self) -> None:
        vector = _regression(self._detector, self._samples)
        self.blend.uprightness.copy_(vector)
        if self._cache:
            self._cache.write(
                self.key, Features([vector.view(1, -1, 1, 1)], Rotation.of(0, (1, 1)))
            )


@torch.no_grad()
def _regression(detector: SplitDetector, samples: Sequence[Sample]) -> Tensor:
    """A ridge regression from a view's mean last map to how near upright it is, as (channels,)."""
    features, angles = [], []
    discs = ahead(lambda sample: _turned_discs(sample, detector), samples)
    for turned in progress(discs, len(samples), "uprightness"):
        maps = [detector.backbone([pixels])[-1] for pixels in turned.values()]
        features.append(torch.cat([level.mean(dim=(2, 3)) for level in maps]).cpu().double())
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
        for turn in around_circle(_TURNS)
    }
