"""`demo`: the whole story on generated scenes."""

import logging
from dataclasses import replace
from pathlib import Path

from rotbench.datasets.scenes import SIZE, write_scenes
from rotbench.jobs.evaluate import evaluate
from rotbench.jobs.make_dataset import make_dataset
from rotbench.jobs.occupancy import write_occupancy
from rotbench.jobs.settings import OccupancySettings
from rotbench.jobs.train import Arm, Training, train
from rotbench.report.run import Run

log = logging.getLogger(__name__)


def demo(
    out: Path, scenes: int, epochs: int, device: str | None = None, overwrite: bool = False
) -> Run:
    source = out / "scenes"
    log.info("1/5 Generating scenes in %s", source)
    write_scenes(source, {"train": scenes, "val": scenes // 6}, overwrite=overwrite)

    log.info("2/5 Building the rotated set: see %s", out / "rotated" / "contact-sheet.jpg")
    make_dataset(source, out / "rotated", split="all", overwrite=overwrite)

    log.info("3/5 Measuring box occupancy: see %s", out / "occupancy" / "occupancy.png")
    write_occupancy(
        source, OccupancySettings(split="train", out=out / "occupancy", overwrite=overwrite)
    )

    log.info("4/5 Training heads on upright scenes, and on rotated ones with and without pooling")
    training = Training(
        "fcos:resnet18",
        epochs=epochs,
        learning_rate=2e-3,
        mirror=False,
        head_width=64,
        head_depth=2,
        head_strides=(16, 32),
        size=max(SIZE),
        device=device,
        overwrite=overwrite,
    )
    upright = Arm(out / "upright", "vanilla")
    rotated = [Arm(out / "vanilla", "vanilla"), Arm(out / "ours8", "ours8")]
    train(source, replace(training, angles="0"), [upright])
    train(source, training, rotated)

    log.info("5/5 Sweeping the angles")
    return evaluate(
        source,
        [(upright.out, "vanilla,tta4"), *(arm.out for arm in rotated)],
        angles="0:360:30",
        names=[
            "trained upright",
            "trained upright + tta4",
            "trained rotated",
            "trained rotated + pooling",
        ],
        out=out / "report",
        device=device,
        overwrite=overwrite,
    )
