"""The commands that end in a report."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rotbench.cli import options
from rotbench.cli.options import PATH, POSITIVE, say, say_notes

if TYPE_CHECKING:
    from rotbench.report.run import Run


def _show(run: "Run") -> None:
    say(run)
    say_notes(run.description.get("notes", {}))
    say(f"Report: {Path(run.folder or '', 'report.html')}")


def _class_map(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    pairs = [pair.partition("=") for pair in text.split(",")]
    if not all(name.strip() and target.strip() for name, _, target in pairs):
        raise click.BadParameter("expected MODEL_CLASS=DATASET_CLASS, joined by commas")
    return {name.strip(): target.strip() for name, _, target in pairs}


@click.command("eval")
@options.source
@click.option(
    "--model",
    "models",
    multiple=True,
    default=["fasterrcnn_resnet50_fpn"],
    help="A torchvision name, a Hugging Face id, a trained folder or py:MODULE:NAME. Repeatable.",
)
@click.option(
    "--method",
    "methods",
    help="Any of vanilla, ttaN, oursN, oursN@R, oursN+ttaM and steer, joined by commas.  "
    "[default: a trained folder's own, else vanilla,tta4]",
)
@options.angles("0:360:15")
@options.rotation(boxes=None)
@options.network
@options.resize_canvas
@options.test_time
@click.option(
    "--class-map", callback=_class_map, help="MODEL_CLASS=DATASET_CLASS, joined by commas."
)
@options.bin_width
@click.option("--tune", is_flag=True, help="First train the missing heads on the training split.")
@click.option("--epochs", type=POSITIVE, help="For --tune.")
@click.option("--out", type=PATH, help="[default: runs/eval-HASH]")
def evaluate(
    source: Path,
    split: str | None,
    images: Path | None,
    limit: int | None,
    seed: int,
    models: tuple[str, ...],
    methods: str | None,
    angles: str,
    weights: Path | None,
    tune: bool,
    epochs: int | None,
    **settings: Any,
) -> None:
    """Measure accuracy at each angle, and write a report."""
    from rotbench.datasets import load_dataset
    from rotbench.evaluation.rows import check_methods
    from rotbench.geometry import AngleSet
    from rotbench.jobs.evaluate import evaluate
    from rotbench.models import load_detectors

    angle_set = AngleSet.parse(angles, seed)
    check_methods(methods)
    dataset = load_dataset(source, split, images=images, limit=limit)
    dataset.check_images()
    if tune:
        from rotbench.datasets.load import TRAINING_SPLITS
        from rotbench.jobs.tune import tune_and_evaluate

        training = load_dataset(source, images=images, limit=limit, prefer=TRAINING_SPLITS)
        settings |= {"weights": weights, "epochs": epochs}
        _show(tune_and_evaluate(training, dataset, models, methods, angle_set, **settings))
    else:
        detectors = load_detectors(models, weights, settings["device"])
        _show(evaluate(dataset, detectors, methods, angle_set, **settings))


@click.command()
@options.source
@click.argument("detections", type=PATH)
@options.max_detections
@options.bin_width
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--out", type=PATH, help="Also write results.csv and a report here.")
def score(
    source: Path,
    detections: Path,
    split: str | None,
    images: Path | None,
    seed: int,
    as_json: bool,
    **settings: Any,
) -> None:
    """Score a COCO results file or a folder of YOLO predictions."""
    from rotbench.datasets import load_dataset
    from rotbench.jobs.provenance import PROTOCOLS
    from rotbench.jobs.score import score
    from rotbench.report import tables

    dataset = load_dataset(source, split, images=images)
    scored = score(dataset, detections, **settings)
    say_notes(dataset.notes, err=True)
    if as_json:
        metrics = {k: None if math.isnan(v) else v for k, v in scored.metrics.items()}
        say(json.dumps(metrics | {"protocol": dataset.protocol}))
        return
    say(
        f"{PROTOCOLS[dataset.protocol]}, in percent:\n{tables.as_text([scored.metrics], 2, left=0)}"
    )
    if dataset.rotated and scored.curve:
        say(f"\n{tables.as_text(tables.results([scored.curve]), 2)}")
    if settings["out"]:
        say(f"Report: {settings['out'] / 'report.html'}")


@click.command()
@click.argument("run_dirs", nargs=-1, required=True, type=PATH)
@click.option("--out", type=PATH, default="runs/report")
def report(run_dirs: tuple[Path, ...], out: Path) -> None:
    """Compare finished runs in one report."""
    from rotbench.jobs.compare import compare

    _show(compare(run_dirs, out))


@click.command()
@click.option("--scenes", type=click.IntRange(8, 10_000), default=240, help="Scenes to train on.")
@click.option("--epochs", type=POSITIVE, default=14)
@options.device
@click.option("--out", type=PATH, default="runs/demo")
def demo(**settings: Any) -> None:
    """Run the whole story on generated scenes, with no dataset."""
    from rotbench.jobs.demo import demo

    _show(demo(**settings))


COMMANDS = (evaluate, score, report, demo)
