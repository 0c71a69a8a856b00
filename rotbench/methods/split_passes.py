"""Running detectors that share a backbone over the views of many images, in batches."""

from collections import defaultdict
from typing import cast

import torch

from rotbench.geometry import Rotation
from rotbench.methods.batching import BatchSize, batches
from rotbench.methods.pooled_maps import PooledMaps, Pooling, pool_together
from rotbench.methods.pooled_view import PooledView
from rotbench.methods.view_cache import ViewCache, Wanted
from rotbench.models.devices import Stopwatch, TooLarge
from rotbench.models.split import Backbone, SplitDetector


class _Image(Pooling):
    """One cache's pooling, and the heads that wait for each of its views."""

    def __init__(self, backbone: Backbone, wanted: list[Wanted]) -> None:
        self.cache = wanted[0].cache
        self.heads: dict[PooledView, list[SplitDetector]] = defaultdict(list)
        for _, detector, view in wanted:
            self.heads[view].append(cast(SplitDetector, detector))
        super().__init__(backbone, self.cache.image, self.heads)


def run_split(wanted: list[Wanted], batch_size: BatchSize) -> None:
    """Put these results in their caches. All the detectors have equal backbones."""
    backbone = wanted[0].detector.backbone
    while True:
        by_cache: dict[ViewCache, list[Wanted]] = defaultdict(list)
        for one in wanted:
            if (one.detector, one.view) not in one.cache.results:
                by_cache[one.cache].append(one)
        images = (_Image(backbone, own) for own in by_cache.values())
        tried = batch_size.on(backbone.device)
        try:
            for window in batch_size.windows(images, lambda one: len(one.angles), backbone.device):
                _run_window(window, batch_size)
            return
        except torch.OutOfMemoryError:
            if not batch_size.halve(tried):
                raise TooLarge from None


@torch.no_grad()
def _run_window(images: list[_Image], batch_size: BatchSize) -> None:
    for ready in pool_together(images, batch_size):
        by_head = defaultdict(list)
        for image, pooled in ready:
            for detector in dict.fromkeys(d for view in pooled.views for d in image.heads[view]):
                by_head[detector].append((image, pooled))
        for detector, inputs in by_head.items():
            backbone = detector.backbone
            sizes = [backbone.padded(image.size_of(pooled)) for image, pooled in inputs]
            for batch in batches(sizes, batch_size.on(backbone.device), backbone.mixes_sizes):
                _run_head(detector, [inputs[index] for index in batch])


def _run_head(detector: SplitDetector, batch: list[tuple[_Image, PooledMaps]]) -> None:
    """Store the detections, and the seconds of the head and of each pass that went into them."""
    sizes = [image.size_of(pooled) for image, pooled in batch]
    with Stopwatch(detector.backbone.device, len(batch)) as stopwatch:
        results = detector.detect_in([pooled.maps for _, pooled in batch], sizes)
    seconds = stopwatch.seconds()
    for (image, pooled), size, found in zip(batch, sizes, results, strict=True):
        for view in pooled.views:
            turn = Rotation.of(view.angle - pooled.angle, size)
            image.cache.results[detector, view] = found.rotated(turn) if turn.angle else found
            image.cache.seconds[detector, view] = seconds
        for angle in pooled.views[0].pooled_angles:
            image.cache.seconds[detector, angle] = image.timings[angle].seconds()
