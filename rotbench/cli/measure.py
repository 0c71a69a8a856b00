"""The commands that measure a detector."""

import json
import math
from pathlib import Path
from typing import Any

import click

from rotbench.cli import options
from rotbench.cli.options import say, say_notes
from rotbench.cli.report import show_run
from rotbench.evaluation.settings import DEFAULT_MODEL, EvalSettings
from rotbench.jobs.settings import ScoreSettings
from rotbench.methods import method_usage
from rotbench.settings import PATH, POSITIVE, DeviceSettings, OutputSettings


@click.command("eval")
@click.argument("source", type=PATH)
@click.option(
    "--model",
    "models",
    multiple=True,
    default=[DEFAULT_MODEL],
    help="An ONNX file, a torchvision name, a Hugging Face id, a trained folder or "
    "py:MODULE:NAME. Repeatable.",
)
@click.option(
    "--method",
    "methods",
    help=f"Any of these, joined by commas: {method_usage()}.  "
    "[default: a trained folder's own, else vanilla,tta4]",
)
@options.of(EvalSettings)
def evaluate(source: Path, models: tuple[str, ...], methods: str | None, **given: Any) -> None:
    """Measure accuracy at each angle, and write a report."""
    from rotbench.jobs.evaluate import evaluate

    show_run(evaluate(source, list(models), methods, **given))


@click.command()
@click.argument("source", type=PATH)
@click.argument("detections", type=PATH)
@options.of(ScoreSettings)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def score(source: Path, detections: Path, as_json: bool, **given: Any) -> None:
    """Score a COCO results file or a folder of YOLO predictions."""
    from rotbench.jobs.provenance import metric_name
    from rotbench.jobs.score import score
    from rotbench.report import tables

    scored = score(source, detections, **given)
    say_notes(scored.notes, err=True)
    if as_json:
        metrics = {k: None if math.isnan(v) else v for k, v in scored.metrics.items()}
        say(json.dumps(metrics | {"protocol": scored.protocol, "iou": scored.iou}))
        return
    table = tables.as_text([scored.metrics], 2, left=0)
    say(f"{metric_name(scored.protocol, scored.iou)}, in percent:\n{table}")
    if scored.curve and not scored.curve.is_upright_only:
        say(f"\n{tables.as_text(tables.readable_results([scored.curve]), 2)}")
    if given["out"]:
        say(f"Report: {given['out'] / 'report.html'}")


@click.command()
@click.option("--scenes", type=click.IntRange(8, 10_000), default=240, help="Scenes to train on.")
@click.option("--epochs", type=POSITIVE, default=14)
@options.of(DeviceSettings)
@click.option("--out", type=PATH, default="runs/demo")
@options.of(OutputSettings)
def demo(overwrite: bool | None, **settings: Any) -> None:
    """Run the whole story on generated scenes, with no dataset."""
    from rotbench.jobs.demo import demo

    show_run(demo(overwrite=bool(overwrite), **settings))


COMMANDS = (evaluate, score, demo)
