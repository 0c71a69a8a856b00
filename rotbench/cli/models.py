"""The commands that make and use models."""

from pathlib import Path
from typing import Any

import click

from rotbench.cli import options
from rotbench.cli.options import BOX_RULE, PATH, POSITIVE, say, say_notes


def _strides(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    finest, _, coarsest = text.partition(":")
    if not (finest.isdecimal() and coarsest.isdecimal()):
        raise click.BadParameter("expected FINEST:COARSEST, such as 8:32")
    return int(finest), int(coarsest)


@click.command()
@options.source
@click.option(
    "--model", required=True, help="As for eval, or HEAD:BACKBONE for a new head, or acf."
)
@click.option(
    "--method",
    "methods",
    default="ours16",
    help="Several, joined by commas, train into OUT/METHOD from one pass.",
)
@click.option("--augment", type=click.Choice(["da4", "da8", "da16"]), help="Rotation augmentation.")
@click.option("--augment-boxes", type=BOX_RULE, default="auto")
@options.angles("random")
@options.rotation()
@options.network
@options.resize_canvas
@click.option("--val-split", help="[default: a tenth of the training split]")
@click.option("--recipe", "name", type=click.Choice(["default", "1x"]), default="default")
@click.option("--epochs", type=click.IntRange(1, 100_000), help="[default: the recipe's]")
@click.option("--batch-size", type=POSITIVE, help="Over all processes.  [default: the recipe's]")
@click.option(
    "--lr",
    "learning_rate",
    type=click.FloatRange(0, 1e30, min_open=True),
    help="[default: the recipe's]",
)
@click.option(
    "--accumulate", type=click.IntRange(1, 4096), default=1, help="Parts to cut a batch into."
)
@click.option(
    "--mirror/--no-mirror", default=True, help="Whether a class's mirror image is that class."
)
@click.option("--train-backbone", is_flag=True, help="Train it too, through the pooling.")
@click.option(
    "--head-width", "width", type=click.IntRange(64, 2048), default=256, help="For HEAD:BACKBONE."
)
@click.option("--head-depth", "depth", type=click.IntRange(1, 12), help="For HEAD:BACKBONE.")
@click.option(
    "--head-strides", "strides", callback=_strides, help="For HEAD:BACKBONE, such as 8:32."
)
@click.option(
    "--cache", type=PATH, help="Where features are kept.  [default: ~/.cache/rotbench/features]"
)
@click.option(
    "--cache-gb", type=click.FloatRange(0, 1e6), default=20, help="The cache's disk budget."
)
@click.option("--class", "class_name", help="The one class that ACF learns.")
@click.option("--out", type=PATH, required=True)
def train(source: Path, model: str, seed: int, out: Path, **given: Any) -> None:
    """Train a head for feature pooling or rotation augmentation, or an ACF detector."""
    from rotbench.datasets.load import TRAINING_SPLITS, load_dataset

    def take(*names: str) -> dict[str, Any]:
        return {name: given[name] for name in names}

    selection = take("images", "limit")
    dataset = load_dataset(source, given["split"], prefer=TRAINING_SPLITS, **selection)
    if model == "acf":
        from rotbench.jobs.train_acf import train_acf

        train_acf(dataset, out, given["class_name"], given["mirror"], seed)
        say(f"Trained: {out}")
        return

    from rotbench.evaluation.rows import method_names
    from rotbench.evaluation.staging import Staging
    from rotbench.geometry import AngleSet
    from rotbench.jobs.train import Arm, Recipe, Training, train
    from rotbench.models.heads import HeadShape

    training = Training(
        model,
        Staging(AngleSet.parse(given["angles"], seed), **take("canvas", "boxes", "resize_canvas")),
        Recipe(**take("name", "epochs", "batch_size", "learning_rate", "accumulate", "mirror")),
        HeadShape(**take("width", "depth", "strides")),
        **take("size", "weights", "train_backbone", "device", "cache", "cache_gb"),
    )
    methods, views = method_names(given["methods"]), int((given["augment"] or "da1")[2:])
    arms = [
        Arm(out / method if len(methods) > 1 else out, method, views, given["augment_boxes"], seed)
        for method in methods
    ]
    validation = given["val_split"] and load_dataset(source, given["val_split"], **selection)
    train(dataset, training, arms, validation)
    say_notes(dataset.notes)
    say("\n".join(f"Trained: {arm.out}" for arm in arms))


@click.command()
@click.argument("inputs", metavar="IMAGE_OR_FOLDER...", nargs=-1, required=True, type=PATH)
@click.option("--model", default="fasterrcnn_resnet50_fpn", help="As for eval.")
@click.option("--method", help="[default: a trained folder's own, else steer]")
@click.option(
    "--angle", metavar="DEG|CSV", help="The known roll for steer, or a CSV of file names and rolls."
)
@options.network
@options.test_time
@click.option("--draw-above", type=float, default=0.5, help="The lowest score that is drawn.")
@click.option("--rotation-map", is_flag=True, help="Also draw an ACF model's rotation map.")
@click.option("--out", type=PATH, help="[default: runs/predict-HASH]")
def predict(inputs: tuple[Path, ...], **settings: Any) -> None:
    """Detect objects in images at any angle, and write JSON and pictures."""
    from rotbench.jobs.predict import predict

    say(f"Detections: {predict(inputs, **settings)}")


@click.command()
@click.argument("folder", type=PATH)
@click.option("--limit", type=POSITIVE, default=400, help="The most images to use.")
@click.option("--seed", type=click.IntRange(min=0), default=0)
@options.device
@click.option("--out", type=PATH, required=True, help="The probe file, for --probe.")
def calibrate(**settings: Any) -> None:
    """Fit steer's orientation probe to your own unlabelled upright images."""
    from rotbench.jobs.calibrate import calibrate
    from rotbench.report.tables import as_text

    say(as_text(calibrate(**settings), left=1))
    say(f"Probe: {settings['out']}")


COMMANDS = (train, predict, calibrate)
