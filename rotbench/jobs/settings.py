"""The options of the jobs that have no package of their own."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from rotbench.methods.settings import MethodSettings
from rotbench.settings import (
    ANGLES_HELP,
    PATH,
    POSITIVE,
    DeviceSettings,
    OutputSettings,
    RotationSettings,
    ScoringSettings,
    SourceSettings,
    setting,
)


@dataclass(frozen=True, kw_only=True)
class MakeDatasetSettings(OutputSettings, RotationSettings, SourceSettings):
    format: str | None = setting(
        None, click.STRING, "coco, voc, yolo, dota or one that you added.  [default: the source's]"
    )
    workers: int | None = setting(None, click.IntRange(1, 1024), "[default: one for each core]")


@dataclass(frozen=True, kw_only=True)
class OccupancySettings(OutputSettings, SourceSettings):
    angles: Any = setting("0:360:5", help=ANGLES_HELP)
    out: Path = setting(Path("runs/occupancy"), PATH, "The folder for its tables and plot.")


@dataclass(frozen=True, kw_only=True)
class ScoreSettings(OutputSettings, ScoringSettings, SourceSettings):
    max_detections: int | None = setting(None, POSITIVE, "For each image.  [default: 100]")
    as_written: bool = setting(
        False,
        click.BOOL,
        "Score the detections even if other columns or class numbers fit the labels far better.",
    )
    out: Path | None = setting(None, PATH, "Also write results.csv and a report here.")


@dataclass(frozen=True, kw_only=True)
class PredictSettings(OutputSettings, MethodSettings):
    angle: str | None = setting(
        None,
        click.STRING,
        "The known roll for steer, or a CSV of rolls: by file name, or by time in one video.",
        metavar="DEG|CSV",
    )
    log_start: str | None = setting(
        None,
        click.STRING,
        "The time in --angle's CSV, written as it is there, of the first frame.  [default: 0]",
        metavar="TIME",
    )
    level: bool = setting(False, click.BOOL, "Turn the pictures and videos upright, with steer.")
    duration: float | None = setting(
        None,
        click.FloatRange(0, min_open=True),
        "Stop each video, camera or stream after so long.",
        metavar="SECONDS",
    )
    draw_above: float = setting(0.5, click.FLOAT, "The lowest score that is drawn.")
    rotation_map: bool = setting(False, click.BOOL, "Also draw an ACF model's rotation map.")
    out: Path | None = setting(None, PATH, "[default: runs/predict-HASH]")


@dataclass(frozen=True, kw_only=True)
class CalibrateSettings(OutputSettings, DeviceSettings):
    limit: int = setting(400, POSITIVE, "The most images to use.")
    seed: int = setting(0, click.IntRange(min=0), "Seeds the choice of images and angles.")
