"""What a head trains on: an image's pooled maps, and its boxes in the same view."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from rotbench import __version__
from rotbench.datasets.records import Instance, Sample
from rotbench.evaluation.staging import Staging
from rotbench.geometry import Rotation, box_areas, clip_boxes, masks
from rotbench.geometry.boxes import bounds, outline
from rotbench.methods.pooling import pool_views
from rotbench.methods.spec import Pool
from rotbench.methods.views import Views
from rotbench.models.split import Maps, SplitDetector, Target
from rotbench.system.files import file_stamp, fingerprint
from rotbench.system.processes import my_share, progress
from rotbench.system.threads import ahead
from rotbench.training.cache import FeatureCache, Features

_HALF_MAX = torch.finfo(torch.float16).max


@dataclass(frozen=True, eq=False)
class Item:
    """A source image at one angle, and its ground truth there."""

    source: Sample
    angle: float
    labelled: Sample


@dataclass(frozen=True)
class Picture:
    item: Item
    is_mirrored: bool = False


class Inputs:
    """Features from the cache, or else computed, with the same result either way."""

    def __init__(
        self, detector: SplitDetector, staging: Staging, cache: FeatureCache | None
    ) -> None:
        self.detector, self.staging, self.cache = detector, staging, cache
        self._identity_of = functools.cache(self._pixel_identity)

    def _staged(self, item: Item) -> tuple[Rotation, float]:
        rotation = self.staging.rotation(item.source, item.angle)
        return rotation, self.detector.scale(self.staging.scaled_by(item.source, rotation))

    def _pixel_identity(self, item: Item) -> list[object]:
        path = item.source.path
        return [path.resolve(), file_stamp(path), self._staged(item)]

    def _key(self, picture: Picture, pool: Pool) -> str:
        image = *self._identity_of(picture.item), picture.is_mirrored
        return fingerprint(__version__, self.detector.backbone.identity, image, pool)

    def views(self, picture: Picture) -> Views:
        rotation, scale = self._staged(picture.item)
        pixels = rotation.image(picture.item.source.read())
        return Views(
            np.ascontiguousarray(pixels[:, ::-1]) if picture.is_mirrored else pixels, scale
        )

    def compute(self, views: Views, pools: Iterable[Pool]) -> Iterator[tuple[Pool, Features]]:
        """Frozen features, rounded to the half precision that they are stored in."""
        with torch.no_grad():
            for pool, maps in pool_views(self.detector.backbone, views, pools):
                halves = [level.clamp(-_HALF_MAX, _HALF_MAX).half() for level in maps]
                yield pool, Features(halves, views.rotation(pool.frame))

    def missing(self, wanted: Mapping[Picture, set[Pool]]) -> list[tuple[Picture, list[Pool]]]:
        """This process's share of what the cache lacks."""
        assert self.cache
        lacking = [
            (picture, [pool for pool in pools if not self.cache.holds(self._key(picture, pool))])
            for picture, pools in wanted.items()
        ]
        return [(picture, pools) for picture, pools in my_share(lacking) if pools]

    def fill(self, missing: list[tuple[Picture, list[Pool]]]) -> None:
        """Compute and keep these, each picture's pools from one pass over its views."""
        assert self.cache
        decoded = ahead(lambda job: (*job, self.views(job[0])), missing)
        for picture, pools, views in progress(decoded, len(missing), "features"):
            if self.cache.is_full:
                break
            for pool, features in self.compute(views, pools):
                self.cache.write(self._key(picture, pool), features)

    def fetch(self, picture: Picture, pool: Pool) -> Features | Views:
        """The part of the work that needs no network, for another thread to do."""
        return (self.cache and self.cache.read(self._key(picture, pool))) or self.views(picture)

    def features(self, fetched: Features | Views, pool: Pool) -> Features:
        if isinstance(fetched, Views):
            if self.cache is None:
                [(_, maps)] = pool_views(self.detector.backbone, fetched, [pool])
                return Features(maps, fetched.rotation(pool.frame))
            [(_, fetched)] = self.compute(fetched, [pool])
        device = self.detector.backbone.device
        return replace(fetched, maps=[level.to(device).float() for level in fetched.maps])


def target(picture: Picture, frame: Rotation, rule: str, labels: list[int]) -> Target:
    """The boxes in the view `frame`. Away from quarter turns, `rule` says how they get there."""
    sample = picture.item.labelled
    # A head has no way to ignore a region, so crowds are left out, as is usual.
    objects = [item for item in sample.instances if not item.crowd]
    boxes = np.zeros((len(objects), 4))
    for row, item in enumerate(objects):
        points = _shape(item, rule if frame.angle % 90 else "corners")
        if picture.is_mirrored:
            points = (sample.size[0], 0) + points * (-1, 1)
        boxes[row] = bounds(frame.points(points * np.divide(frame.source_size, sample.size)))
    boxes = clip_boxes(boxes, frame.size).astype(np.float32)
    keep = box_areas(boxes) > 1e-2
    classes = np.array([labels[item.category] for item in objects], np.int64)
    return {"boxes": torch.from_numpy(boxes[keep]), "labels": torch.from_numpy(classes[keep])}


def _shape(item: Instance, rule: str) -> np.ndarray:
    if rule in ("auto", "mask") and item.mask is not None:
        return masks.boundary_points(item.mask)
    return outline(item.box, "corners" if rule == "corners" else "ellipse")


def stacked(images: list[Maps]) -> Maps:
    """One batch, padded with zeros to its largest image."""
    batch = []
    for levels in zip(*images, strict=True):
        height, width = (max(level.shape[axis] for level in levels) for axis in (2, 3))
        padded = (
            levels[0].new_zeros(len(levels), height, width, levels[0].shape[1]).permute(0, 3, 1, 2)
        )
        for index, level in enumerate(levels):
            padded[index, :, : level.shape[2], : level.shape[3]] = level[0]
        batch.append(padded)
    return batch
