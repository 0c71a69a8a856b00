"""The options of `predict` and `calibrate`."""

from dataclasses import dataclass
from pathlib import Path

import click

from rotbench.methods.settings import MethodSettings
from rotbench.settings import PATH, POSITIVE, DeviceSettings, OutputSettings, setting


@dataclass(frozen=True, kw_only=True)
class PredictSettings(OutputSettings, MethodSettings):
    angle: str | None = setting(
        None,
        click.STRING,
        "The known roll for steer, or a CSV of file names and rolls.",
        metavar="DEG|CSV",
    )
    draw_above: float = setting(0.5, click.FLOAT, "The lowest score that is drawn.")
    rotation_map: bool = setting(False, click.BOOL, "Also draw an ACF model's rotation map.")
    out: Path | None = setting(None, PATH, "[default: runs/predict-HASH]")


@dataclass(frozen=True, kw_only=True)
class CalibrateSettings(OutputSettings, DeviceSettings):
    limit: int = setting(400, POSITIVE, "The most images to use.")
    seed: int = setting(0, click.IntRange(min=0), "Seeds the choice of images and angles.")
