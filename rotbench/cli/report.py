"""The `report` command, and how any command prints a finished run."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from rotbench.cli.options import say, say_notes
from rotbench.errors import printable
from rotbench.settings import PATH

if TYPE_CHECKING:
    from rotbench.report.run import Run


def show_run(run: Run) -> None:
    """Print the verdict, the summary, the notes and where the page is."""
    say(run)
    say_notes(run.description.get("notes", {}))
    if run.folder:
        say(f"Report: {run.folder / 'report.html'}")


@click.command()
@click.argument("run_dirs", nargs=-1, required=True, type=PATH)
@click.option(
    "--name",
    "names",
    multiple=True,
    help="What tables and legends call a row. Give it once for each row, or for each run.",
)
@click.option("--out", type=PATH, default="runs/report")
@click.option("--overwrite", is_flag=True, help="Replace a different earlier output in --out.")
def report(run_dirs: tuple[Path, ...], names: tuple[str, ...], out: Path, overwrite: bool) -> None:
    """Compare finished runs in one report, or rename their rows."""
    from rotbench.jobs.compare import compare

    run = compare(run_dirs, out, names=names, overwrite=overwrite)
    for warning in run.description["warnings"]:
        click.echo(printable(warning), err=True)
    show_run(run)


COMMANDS = (report,)
