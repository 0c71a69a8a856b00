"""How long a training will take, from timing a little of it."""

import time
from collections.abc import Callable
from contextlib import suppress

import torch

from rotbench.methods.pooled_view import PooledView
from rotbench.system.processes import world_size
from rotbench.training.angles import Example
from rotbench.training.inputs import Missing
from rotbench.training.step import Stepper

_TIMED_IMAGES = 4


def estimate_seconds(
    stepper: Stepper, example: Example, missing: Missing, extra_passes: int, images: int
) -> float | None:
    """For the `missing` features, some further backbone passes, and steps over so many images."""
    with suppress(torch.OutOfMemoryError):
        inputs = stepper.inputs
        image = inputs.image(example.picture)
        # A first call also packs weights and compiles.
        [(_, plain)] = inputs.compute(image, [PooledView(0.0)])
        pass_seconds = _seconds(lambda: list(inputs.compute(image, [PooledView(0.0)])))
        passes = [{angle for view in views for angle in view.pooled_angles} for _, views in missing]
        count = min(_TIMED_IMAGES, stepper.schedule.batch_size // stepper.parts) or 1
        part = [(example, image if stepper.trains_backbone else plain)] * count
        for _ in range(2):
            image_seconds = _seconds(lambda: stepper.loss(part).backward()) / count
        if inputs.cache and missing:
            views = missing[0][1]
            entry_bytes = sum(level.nbytes for level in plain.maps) * (3 if views[0].blend else 1)
            needed = entry_bytes * sum(len(views) for _, views in missing)
            uncached_share = max(0, 1 - inputs.cache.budget_bytes / world_size() / needed)
            image_seconds += uncached_share * len(example.view.offsets) * pass_seconds
        backbone_seconds = (sum(map(len, passes)) + extra_passes) * pass_seconds
        return backbone_seconds + images / world_size() * image_seconds
    return None


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} hours"


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start
