"""How long a training will take, from timing a little of it."""

import time
from contextlib import suppress
from dataclasses import replace

import torch

from rotbench.methods.pooled_view import PooledView, count_angles
from rotbench.methods.scaled_image import ScaledImage
from rotbench.system.processes import world_size
from rotbench.training.angles import Example
from rotbench.training.inputs import Missing
from rotbench.training.step import Stepper

_TIMED_IMAGES = 4


def estimate_seconds(
    stepper: Stepper,
    example: Example,
    missing: Missing,
    *,
    extra_passes: int,
    images: int,
    cached: bool,
) -> float | None:
    """For the `missing` features, some further backbone passes, and steps over so many images.

    `cached` is whether the features fit in the cache. Too little memory to tell gives None.
    """
    inputs = stepper.inputs
    with suppress(torch.OutOfMemoryError):
        fetched, pass_seconds = inputs.fetch(example), 0.0
        if missing or extra_passes or isinstance(fetched, ScaledImage):
            image = inputs.image(example.picture)
            together = min(_TIMED_IMAGES, inputs.batch_size.on(stepper.device))
            # The first pass also packs weights and compiles.
            for _ in range(2):
                start = _now()
                [(_, _, features), *_] = inputs.compute([(image, [PooledView(0.0)])] * together)
                pass_seconds = (_now() - start) / together
            fetched = image if stepper.trains_backbone else features
        else:
            fetched = replace(fetched, maps=[level[:1] for level in fetched.maps])
        count = max(1, min(_TIMED_IMAGES, stepper.schedule.batch_size // stepper.parts))
        for _ in range(2):
            start = _now()
            stepper.loss([(example, fetched)] * count).backward()
            image_seconds = (_now() - start) / count
        if not (isinstance(fetched, ScaledImage) or cached):
            image_seconds += len(example.view.offsets) * pass_seconds
        passes = sum(count_angles(views) for _, views in missing)
        backbone_seconds = (cached * passes + extra_passes) * pass_seconds
        return backbone_seconds + images / world_size() * image_seconds
    return None


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} hours"


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
