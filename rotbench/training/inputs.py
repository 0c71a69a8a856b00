"""An example's pooled maps: from the cache, or else computed, with the same result either way."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from rotbench import __version__
from rotbench.evaluation.staging import Staging
from rotbench.geometry import Rotation
from rotbench.methods.pooled_maps import pool_views
from rotbench.methods.pooled_view import PooledView
from rotbench.methods.scaled_image import ScaledImage
from rotbench.models.split import Maps, SplitDetector
from rotbench.system.files import file_stamp, fingerprint
from rotbench.system.processes import my_share, progress
from rotbench.system.threads import ahead
from rotbench.training.angles import Example, Picture
from rotbench.training.cache import FeatureCache, Features

_HALF_MAX = torch.finfo(torch.float16).max

Missing = list[tuple[Picture, list[PooledView]]]
Fetched = Features | ScaledImage


@dataclass(frozen=True)
class Inputs:
    detector: SplitDetector
    staging: Staging
    cache: FeatureCache | None
    """None for a backbone that trains."""
    uprightness: str = ""
    """Identifies the uprightness score of the views that have a blend."""

    def image(self, picture: Picture) -> ScaledImage:
        rotation, scale = self._staged(picture)
        pixels = rotation.image(picture.sample.read())
        mirrored = np.ascontiguousarray(pixels[:, ::-1]) if picture.is_mirrored else pixels
        return ScaledImage(mirrored, scale)

    def compute(
        self, image: ScaledImage, views: Iterable[PooledView]
    ) -> Iterator[tuple[PooledView, Features]]:
        """Frozen features, rounded to the half precision that they are stored in."""
        with torch.no_grad():
            for maps, angle, served in pool_views(self.detector.backbone, image, views):
                halves = [level.clamp(-_HALF_MAX, _HALF_MAX).half() for level in maps]
                for view in served:
                    yield view, Features(halves, image.rotation(angle))

    def missing(self, examples: Iterable[Example]) -> Missing:
        """This process's share of what the cache lacks."""
        assert self.cache
        wanted: dict[Picture, dict[PooledView, None]] = defaultdict(dict)
        for example in examples:
            wanted[example.picture][example.view] = None
        lacking = [
            (picture, [view for view in views if not self.cache.holds(self._key(picture, view))])
            for picture, views in wanted.items()
        ]
        return [(picture, views) for picture, views in my_share(lacking) if views]

    def fill(self, missing: Missing) -> None:
        """Compute and keep these, each picture's views from one pass over its angles."""
        assert self.cache
        decoded = ahead(lambda job: (*job, self.image(job[0])), missing)
        for picture, views, image in progress(decoded, len(missing), "features"):
            if self.cache.is_full:
                break
            for view, features in self.compute(image, views):
                self.cache.write(self._key(picture, view), features)

    def fetch(self, example: Example) -> Fetched:
        """The part of the work that needs no network, for another thread to do."""
        stored = self.cache and self.cache.read(self._key(example.picture, example.view))
        return stored or self.image(example.picture)

    def features(self, fetched: Fetched, view: PooledView) -> Features:
        if isinstance(fetched, ScaledImage):
            if self.cache is None:
                [(maps, angle, _)] = pool_views(self.detector.backbone, fetched, [view])
                return Features(maps, fetched.rotation(angle))
            [(_, fetched)] = self.compute(fetched, [view])
        device = self.detector.backbone.device
        return replace(fetched, maps=[level.to(device).float() for level in fetched.maps])

    def _staged(self, picture: Picture) -> tuple[Rotation, float]:
        rotation = self.staging.rotation(picture.sample, picture.angle)
        return rotation, self.detector.scale(self.staging.scaled_by(picture.sample, rotation))

    def _key(self, picture: Picture, view: PooledView) -> str:
        path = picture.sample.path
        pixels = path.absolute(), file_stamp(path), self._staged(picture), picture.is_mirrored
        pooling = view.angle, view.offsets, self.uprightness if view.blend else None
        return fingerprint(__version__, self.detector.backbone.identity, pixels, pooling)


def stacked(images: list[Maps]) -> Maps:
    """One batch, padded with zeros to its largest image."""
    batch = []
    for levels in zip(*images, strict=True):
        height, width = (max(level.shape[axis] for level in levels) for axis in (2, 3))
        padded = []
        for level in levels:
            margins = 0, 0, 0, width - level.shape[3], 0, height - level.shape[2]
            padded.append(torch.nn.functional.pad(level.permute(0, 2, 3, 1), margins))
        batch.append(torch.cat(padded).permute(0, 3, 1, 2))
    return batch
