"""An example's pooled maps: from the cache, or else computed, with the same result either way."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

import numpy as np
import torch

from rotbench import __version__
from rotbench.evaluation.staging import Staging
from rotbench.geometry import Rotation
from rotbench.methods.batching import BatchSize
from rotbench.methods.pooled_maps import Pooling, pool_together
from rotbench.methods.pooled_view import PooledView, count_angles
from rotbench.methods.scaled_image import ScaledImage
from rotbench.models.devices import pinned, upload
from rotbench.models.split import Maps, SplitDetector
from rotbench.system.files import file_stamp, fingerprint
from rotbench.system.processes import my_share, progress
from rotbench.system.threads import ahead, preparing_threads
from rotbench.training.angles import Example, Picture
from rotbench.training.cache import FeatureCache, Features

_HALF_MAX = torch.finfo(torch.float16).max

Missing = list[tuple[Picture, list[PooledView]]]
Fetched = Features | ScaledImage
Job = tuple[ScaledImage, list[PooledView]]


@dataclass(frozen=True)
class Inputs:
    detector: SplitDetector
    staging: Staging
    cache: FeatureCache | None
    """None for a backbone that trains."""
    uprightness: str = ""
    """Identifies the uprightness score of the views that have a blend."""
    batch_size: BatchSize = field(default_factory=BatchSize)

    def image(self, picture: Picture) -> ScaledImage:
        rotation, scale = self._staged(picture)
        pixels = rotation.image(picture.sample.read())
        mirrored = np.ascontiguousarray(pixels[:, ::-1]) if picture.is_mirrored else pixels
        return ScaledImage(mirrored, scale)

    def compute(self, jobs: Sequence[Job]) -> Iterator[tuple[int, PooledView, Features]]:
        """By each job's index, frozen features rounded to the half precision that is stored."""
        with torch.no_grad():
            for index, view, features in self._pool(jobs, self.batch_size):
                halves = [level.clamp(-_HALF_MAX, _HALF_MAX).half() for level in features.maps]
                yield index, view, replace(features, maps=halves)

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
        device = self.detector.device
        decoded = ahead(
            lambda one: (one[0], (self.image(one[0]), one[1])), missing, preparing_threads(device)
        )
        counted = progress(decoded, len(missing), "features")
        for window in self.batch_size.windows(counted, lambda one: count_angles(one[1][1]), device):
            if self.cache.is_full:
                break
            for index, view, features in self.compute([job for _, job in window]):
                self.cache.write(self._key(window[index][0], view), features)

    def fetch(self, example: Example) -> Fetched:
        """The part of the work that needs no network, for another thread to do."""
        stored = self.cache and self.cache.read(self._key(example.picture, example.view))
        if not stored:
            return self.image(example.picture)
        device = self.detector.backbone.device
        return replace(stored, maps=[pinned(level, device) for level in stored.maps])

    def features(self, batch: Sequence[tuple[Example, Fetched]]) -> list[Features]:
        """In float32 on the device. Images that were not cached share the backbone's batches."""
        ready = {i: one for i, (_, one) in enumerate(batch) if isinstance(one, Features)}
        jobs = {
            index: (image, [example.view])
            for index, (example, image) in enumerate(batch)
            if isinstance(image, ScaledImage)
        }
        # A backbone that trains keeps every pass in memory, so only a smaller batch can help it.
        pool = self.compute if self.cache else partial(self._pool, batch_size=BatchSize())
        places, device = list(jobs), self.detector.backbone.device
        ready |= {places[job]: features for job, _, features in pool(list(jobs.values()))}
        return [
            replace(own, maps=[upload(level, device).float() for level in own.maps])
            for _, own in sorted(ready.items())
        ]

    def _pool(
        self, jobs: Sequence[Job], batch_size: BatchSize
    ) -> Iterator[tuple[int, PooledView, Features]]:
        backbone = self.detector.backbone
        indices = {Pooling(backbone, *job): index for index, job in enumerate(jobs)}
        for window in batch_size.windows(indices, lambda one: len(one.angles), backbone.device):
            for pooling, pooled in chain.from_iterable(pool_together(window, batch_size)):
                features = Features(pooled.maps, pooling.image.rotation(pooled.angle))
                for view in pooled.views:
                    yield indices[pooling], view, features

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
