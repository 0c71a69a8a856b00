"""The commands that need no network."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rotbench.cli import options
from rotbench.cli.options import PATH, say, say_notes
from rotbench.errors import printable

if TYPE_CHECKING:
    from rotbench.datasets import Dataset

overwrite = click.option("--overwrite", is_flag=True, help="Replace a different earlier output.")


def say_read(dataset: "Dataset") -> None:
    from rotbench.system.processes import is_leader

    if is_leader():
        click.echo(printable(dataset.summary()), err=True)


class _FormatName(click.ParamType):
    """A choice from the table of formats, which is imported only when it is needed."""

    name = "format"

    def _choice(self) -> click.Choice:
        from rotbench.datasets.formats import known_formats

        return click.Choice(list(known_formats()))

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str | None:
        return self._choice().get_metavar(param, ctx)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return self._choice().convert(value, param, ctx)


@click.command("make-dataset")
@options.source
@click.argument("out", type=PATH)
@options.angles("random")
@options.rotation()
@click.option("--format", type=_FormatName(), help="[default: the source's]")
@click.option("--workers", type=click.IntRange(1, 1024), help="[default: one for each core]")
@overwrite
def make_dataset(
    source: Path,
    out: Path,
    split: str | None,
    images: Path | None,
    limit: int | None,
    seed: int,
    angles: str,
    **settings: Any,
) -> None:
    """Write a rotated copy of a dataset. --split all writes every split."""
    from rotbench.datasets import build, load_dataset, split_names
    from rotbench.geometry import AngleSet

    angle_set = AngleSet.parse(angles, seed)
    names = split_names(source, images) if split == "all" else [split]
    splits = [load_dataset(source, name, images=images, limit=limit) for name in names]
    for dataset in splits:
        say_read(dataset)
    for written in build.make_dataset(splits, out, angle_set, **settings):
        objects = sum(len(sample.instances) for sample in written.samples)
        say(f"{written.split}: {len(written.samples)} images and {objects} objects in {out}")
        say_notes(written.notes)


@click.command()
@options.source
@options.angles("0:360:5")
@click.option("--out", type=PATH, default="runs/occupancy")
@overwrite
def occupancy(
    source: Path, seed: int, angles: str, out: Path, overwrite: bool, **selection: Any
) -> None:
    """Measure how much of its box an object fills, by angle and box rule."""
    from rotbench.datasets import load_dataset
    from rotbench.geometry import AngleSet
    from rotbench.jobs.occupancy import write_occupancy
    from rotbench.metrics.occupancy import RULES
    from rotbench.report.tables import as_text

    angle_set, dataset = AngleSet.parse(angles, seed), load_dataset(source, **selection)
    say_read(dataset)
    measured = write_occupancy(dataset, angle_set, out, overwrite=overwrite)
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
    say_notes(dataset.notes)
    say(f"{measured.objects} objects at {len(measured.angles)} angles: {out / 'occupancy.csv'}")


@click.command()
@click.argument("name", type=click.Choice(["coco", "coco-val", "voc", "voc2007", "voc2012"]))
@click.option("--out", type=PATH, default="data")
def download(name: str, out: Path) -> None:
    """Fetch COCO 2017 or PASCAL VOC."""
    from rotbench.jobs.download import download

    say(download(name, out))


COMMANDS = (make_dataset, occupancy, download)
