"""The options of `train`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from rotbench.errors import RotbenchError
from rotbench.settings import (
    BOX_RULE,
    PATH,
    POSITIVE,
    ModelSettings,
    OutputSettings,
    Settings,
    SourceSettings,
    StagingSettings,
    setting,
)

_BY_RECIPE = "[default: the recipe's]"
_BY_DATA = "For HEAD:BACKBONE.  [default: by the data and the device]"
HEAD_SHAPE = ("head_width", "head_depth", "head_strides")


@dataclass(frozen=True)
class Training(OutputSettings, ModelSettings, StagingSettings, SourceSettings):
    """What the arms of one training have in common. What is None is chosen, and announced."""

    model: Any = None
    """Whatever `load_detector` takes, or `HEAD:BACKBONE`."""
    val_split: str | None = setting(
        None, click.STRING, "Choose the weights on this split.  [default: on held-out photos]"
    )
    recipe: str = setting(
        "default", click.Choice(["default", "1x"]), "1x is the paper's schedule and protocol."
    )
    pooling: str | None = setting(
        None,
        click.Choice(["blend", "max"]),
        f"A learned blend, or the paper's plain maximum.  {_BY_RECIPE}",
    )
    fixed_angles: bool = setting(
        False, click.BOOL, "Keep each photo at one random angle, as the paper and 1x do."
    )
    epochs: int | None = setting(None, click.IntRange(1, 100_000), _BY_RECIPE)
    batch_size: int | None = setting(None, POSITIVE, f"Over all processes.  {_BY_RECIPE}")
    learning_rate: float | None = setting(
        None, click.FloatRange(0, 1e30, min_open=True), _BY_RECIPE, flag="--lr"
    )
    accumulate: int = setting(1, click.IntRange(1, 4096), "Parts to cut a batch into.")
    mirror: bool = setting(True, click.BOOL, "Whether a class's mirror image is that class.")
    train_backbone: bool = setting(False, click.BOOL, "Train it too, through the pooling.")
    head_width: int | None = setting(None, click.IntRange(64, 2048), _BY_DATA)
    head_depth: int | None = setting(None, click.IntRange(1, 12), _BY_DATA)
    head_strides: Any = setting(None, help=f"Such as 8:32. {_BY_DATA}", metavar="FINEST:COARSEST")
    cache: Path | None = setting(
        None, PATH, "Where features are kept.  [default: ~/.cache/rotbench/features]"
    )
    cache_gb: float = setting(20.0, click.FloatRange(0, 1e6), "The cache's disk budget.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.head_strides is not None:
            text = self.head_strides
            parts = text.split(":") if isinstance(text, str) else list(map(str, text))
            if len(parts) != 2 or not all(map(str.isdecimal, parts)):
                raise RotbenchError("--head-strides: expected FINEST:COARSEST, such as 8:32")
            object.__setattr__(self, "head_strides", tuple(map(int, parts)))
        if self.train_backbone:
            self.refuse(("cache", "cache_gb"), "a backbone that trains has no features to keep")

    @property
    def is_1x(self) -> bool:
        return self.recipe == "1x"

    @property
    def blends(self) -> bool:
        return self.pooling == "blend" or not (self.pooling or self.is_1x)


@dataclass(frozen=True)
class Arm(Settings):
    """One head to train. Arms of one training share their images and the backbone's work."""

    out: Path = setting(Path("runs/trained"), PATH)
    method: str = setting("ours16", click.STRING)
    augment: int = setting(1, click.IntRange(1, 360))
    """Each time, an image is shown at one of this many angles round the circle."""
    augment_boxes: str = setting("auto", BOX_RULE)
    seed: int = setting(0, click.IntRange(min=0))
    """Of the head's first weights and of the order of the images."""


@dataclass(frozen=True, kw_only=True)
class AcfTraining(OutputSettings, SourceSettings):
    class_name: str | None = setting(
        None, click.STRING, "The one class that ACF learns.", flag="--class"
    )
    mirror: bool = setting(True, click.BOOL)
    seed: int = setting(0, click.IntRange(min=0))
