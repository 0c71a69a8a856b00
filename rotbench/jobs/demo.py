"""`demo`: the whole story on generated scenes."""

import logging
from dataclasses import replace
from pathlib import Path

from rotbench.datasets import load_dataset
from rotbench.datasets.build import make_dataset
from rotbench.datasets.scenes import SIZE, write_scenes
from rotbench.evaluation.staging import Staging
from rotbench.geometry import AngleSet
from rotbench.jobs.evaluate import evaluate
from rotbench.jobs.occupancy import write_occupancy
from rotbench.jobs.train import Training, train
from rotbench.models.heads import HeadShape
from rotbench.report.run import Run
from rotbench.training.plan import Arm
from rotbench.training.recipes import Recipe

log = logging.getLogger(__name__)


def demo(out: Path, scenes: int, epochs: int, device: str | None = None) -> Run:
    log.info("1/5 Generating scenes in %s", out / "scenes")
    write_scenes(out / "scenes", {"train": scenes, "val": scenes // 6})
    upright, test = (load_dataset(out / "scenes", split) for split in ("train", "val"))

    log.info("2/5 Building the rotated set: see %s", out / "rotated" / "contact-sheet.jpg")
    make_dataset([upright, test], out / "rotated")

    log.info("3/5 Measuring box occupancy: see %s", out / "occupancy" / "occupancy.png")
    write_occupancy(upright, "0:360:5", out / "occupancy")

    log.info("4/5 Training heads on upright scenes, and on rotated ones with and without pooling")
    training = Training(
        "fcos:resnet18",
        recipe=Recipe(epochs=epochs, learning_rate=2e-3, mirror=False),
        shape=HeadShape(width=64, depth=2, strides=(16, 32)),
        size=max(SIZE),
        device=device,
    )
    arms = [
        Arm(out / "upright", "vanilla"),
        Arm(out / "vanilla", "vanilla"),
        Arm(out / "ours8", "ours8"),
    ]
    train(upright, replace(training, staging=Staging(AngleSet.parse("0"))), arms[:1])
    train(upright, training, arms[1:])

    log.info("5/5 Sweeping the angles")
    return evaluate(
        test, [arm.out for arm in arms], angles="0:360:30", out=out / "report", device=device
    )
