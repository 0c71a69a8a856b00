"""`score`."""

import json
import math
from pathlib import Path
from typing import Any

import click

from rotbench.cli import options
from rotbench.cli.data import overwrite, say_read
from rotbench.cli.options import PATH, say, say_notes


@click.command()
@options.source
@click.argument("detections", type=PATH)
@options.max_detections
@options.bin_width
@click.option(
    "--as-written",
    is_flag=True,
    help="Score the detections even if other columns or class numbers fit the labels far better.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--out", type=PATH, help="Also write results.csv and a report here.")
@overwrite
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
    say_read(dataset)
    scored = score(dataset, detections, **settings)
    say_notes(scored.notes, err=True)
    if as_json:
        metrics = {k: None if math.isnan(v) else v for k, v in scored.metrics.items()}
        say(json.dumps(metrics | {"protocol": dataset.protocol}))
        return
    table = tables.as_text([scored.metrics], 2, left=0)
    say(f"{PROTOCOLS[dataset.protocol]}, in percent:\n{table}")
    if dataset.rotated and scored.curve:
        say(f"\n{tables.as_text(tables.results([scored.curve]), 2)}")
    if settings["out"]:
        say(f"Report: {settings['out'] / 'report.html'}")


COMMANDS = (score,)
