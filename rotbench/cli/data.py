"""The commands that need no network."""

from pathlib import Path
from typing import Any

import click

from rotbench.cli import options
from rotbench.cli.options import say, say_notes
from rotbench.jobs.settings import MakeDatasetSettings, OccupancySettings
from rotbench.settings import PATH


@click.command("make-dataset")
@click.argument("source", type=PATH)
@click.argument("out", type=PATH)
@options.of(MakeDatasetSettings)
def make_dataset(source: Path, out: Path, **given: Any) -> None:
    """Write a rotated copy of a dataset. --split all writes every split."""
    from rotbench.jobs.make_dataset import make_dataset

    for written in make_dataset(source, out, **given):
        objects = sum(len(sample.instances) for sample in written.samples)
        say(f"{written.split}: {len(written.samples)} images and {objects} objects in {out}")
        say_notes(written.notes)


@click.command()
@click.argument("source", type=PATH)
@options.of(OccupancySettings)
def occupancy(source: Path, **given: Any) -> None:
    """Measure how much of its box an object fills, by angle and box rule."""
    from rotbench.jobs.occupancy import write_occupancy
    from rotbench.metrics.occupancy import RULES
    from rotbench.report.tables import as_text

    settings = OccupancySettings.of("occupancy", **given)
    measured, out = write_occupancy(source, settings), settings.out
    columns = {
        "best": measured.occupancy.max(axis=0),
        "mean": measured.occupancy.mean(axis=0),
        "worst": measured.occupancy.min(axis=0),
        "mean IoU": measured.iou.mean(axis=0),
    }
    rows = [{"rule": r} | {k: v[i] for k, v in columns.items()} for i, r in enumerate(RULES)]
    say(as_text(rows, digits=3, left=1))
    if not measured.has_masks:
        say("note: the dataset has no masks, so this is measured against each original box")
    say(f"{measured.objects} objects at {len(measured.angles)} angles: {out / 'occupancy.csv'}")


@click.command()
@click.argument("name", type=click.Choice(["coco", "coco-val", "voc", "voc2007", "voc2012"]))
@click.option("--out", type=PATH, default="data")
def download(name: str, out: Path) -> None:
    """Fetch COCO 2017 or PASCAL VOC."""
    from rotbench.jobs.download import download

    say(download(name, out))


COMMANDS = (make_dataset, occupancy, download)
