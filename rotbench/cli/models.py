"""The commands that make and use models."""

import os
from pathlib import Path
from typing import Any

import click

from rotbench.cli import options
from rotbench.cli.options import say
from rotbench.errors import RotbenchError
from rotbench.evaluation.settings import DEFAULT_MODEL
from rotbench.jobs.settings import CalibrateSettings, PredictSettings
from rotbench.methods import listed_methods
from rotbench.settings import BOX_RULE, PATH
from rotbench.training.settings import AcfTraining, Arm, Training


@click.command()
@click.argument("source", type=PATH)
@click.option(
    "--model",
    help="As for eval, or HEAD:BACKBONE for a new head, or acf.  "
    "[default: fcos:resnet18 on a CPU, else fcos:resnet50]",
)
@click.option(
    "--method",
    help=f"Several, joined by commas, train into OUT/METHOD at once.  [default: {Arm.method}]",
)
@click.option("--augment", type=click.Choice(["da4", "da8", "da16"]), help="Rotation augmentation.")
@click.option("--augment-boxes", type=BOX_RULE, help="How it carries a box.  [default: auto]")
@options.of(Training)
@options.of(AcfTraining, "class_name")
@click.option("--out", type=PATH, required=True)
def train(source: Path, model: str | None, out: Path, **given: Any) -> None:
    """Train a head for feature pooling or rotation augmentation, or an ACF detector."""
    if model == "acf":
        from rotbench.jobs.train_acf import train_acf

        train_acf(source, out, AcfTraining.of("train --model acf", **given))
        say(f"Trained: {out}")
        return

    methods = listed_methods(given.pop("method") or Arm.method)
    augment, augment_boxes = given.pop("augment"), given.pop("augment_boxes")
    if augment_boxes and not augment:
        raise RotbenchError("--augment-boxes does not apply without --augment")
    training = Training.of("training a head", model=model, **given)
    views = int(augment.removeprefix("da")) if augment else 1
    arms = [
        Arm(
            out / name if len(methods) > 1 else out,
            name,
            views,
            augment_boxes or "auto",
            training.seed,
        )
        for name in methods
    ]
    from rotbench.jobs.train import train

    train(source, training, arms)
    say("\n".join(f"Trained: {arm.out}" for arm in arms))


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--model", default=DEFAULT_MODEL, help="As for eval.")
@click.option("--method", help="[default: a trained folder's own, else steer]")
@options.of(PredictSettings)
def predict(inputs: tuple[str, ...], **given: Any) -> None:
    """Detect objects in images and videos at any angle, and write JSON and pictures.

    An INPUT is an image, a video or a folder of them. Or it is one live source: camera:N, a named
    pipe, or an address such as rtsp://HOST/PATH, which is read until it ends or you press Ctrl-C.
    """
    # FFmpeg's own messages repeat a stream's address, password and all.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    from rotbench.jobs.predict import predict

    say(f"Detections: {predict(inputs, **given)}")


@click.command()
@click.argument("folder", type=PATH)
@options.of(CalibrateSettings)
@click.option("--out", type=PATH, required=True, help="The probe file, for --probe.")
def calibrate(folder: Path, out: Path, **given: Any) -> None:
    """Fit steer's orientation probe to your own unlabelled upright images."""
    from rotbench.jobs.calibrate import calibrate
    from rotbench.report.tables import as_text

    say(as_text(calibrate(folder, out, **given), left=1))
    say(f"Probe: {out}")


COMMANDS = (train, predict, calibrate)
