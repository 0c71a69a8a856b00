"""The options of a detector under a method."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from rotbench.errors import RotbenchError
from rotbench.settings import FILE, POSITIVE, ModelSettings, setting


@dataclass(frozen=True, kw_only=True)
class MethodSettings(ModelSettings):
    """What `robust` takes, and `evaluate` and `predict` with it."""

    tta_boxes: str = setting(
        "ellipse",
        click.Choice(["ellipse", "corners"]),
        "How a box is carried back from an oblique view: round its ellipse, or its corners.",
    )
    probe: Path | None = setting(None, FILE, "An orientation probe from `calibrate`, for steer.")
    centre: Any = setting(
        None,
        help="The pixel straight below an overhead camera.  [default: estimated]",
        metavar="X,Y",
    )
    max_detections: int | None = setting(None, POSITIVE, "For each image.  [default: 100]")
    precision: str = setting(
        "float32",
        click.Choice(["float32", "bfloat16", "float16"]),
        "The backbone's. The shorter types are faster, and move the scores a little.",
    )
    processor: Any = setting(None)
    """A transformers image processor, in place of the one that was saved with the model."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.centre is not None:
            object.__setattr__(self, "centre", _point(self.centre))


def _point(value: Any) -> tuple[float, float]:
    try:
        x, y = map(float, value.split(",") if isinstance(value, str) else value)
    except TypeError, ValueError:
        x = y = math.nan
    if not math.isfinite(x + y):
        raise RotbenchError(f"--centre: expected X,Y in pixels, got {value!r:.40}")
    return x, y
