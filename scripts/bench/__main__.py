"""Time each feature beside its peer, and check that both computed the same thing.

A NAME is a module, such as `data`, or one of its groups, such as `data.occupancy`.
"""

import tempfile
import traceback
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path

import click

from scripts.bench.harness import Comparison, Outcome, compare
from scripts.bench.tables import as_markdown, summary

MODULES = ("data", "scores", "formats", "video", "networks")
"""Each has `GROUPS`, a dict of `Group` by name, and perhaps `ON_REQUEST`, run only when named."""

Group = Callable[[Path, Path], Iterator[Comparison]]
"""From the data folder and an empty one to work in, to rows."""


def groups_called(name: str) -> list[Group]:
    module_name, _, group = name.partition(".")
    if module_name not in MODULES:
        raise click.BadParameter(f"{name}: the modules are {', '.join(MODULES)}")
    module = import_module(f"scripts.bench.{module_name}")
    if not group:
        return list(module.GROUPS.values())
    groups = module.GROUPS | getattr(module, "ON_REQUEST", {})
    if group not in groups:
        raise click.BadParameter(f"{name}: the groups of {module_name} are {', '.join(groups)}")
    return [groups[group]]


def run_group(group: Group, data: Path, only: str) -> Iterator[Outcome]:
    with tempfile.TemporaryDirectory() as work:
        for case in group(data, Path(work)):
            if only.lower() in f"{case.work} {case.input} {case.against}".lower():
                yield compare(case)


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--data", type=Path, required=True, help="The folder that holds coco.")
@click.option("--only", default="", help="Only the rows whose work, input or peer has this text.")
@click.option("--out", type=Path, default="runs/bench.md", help="Rewritten after each row.")
def main(names: tuple[str, ...], data: Path, only: str, out: Path) -> None:
    groups = [group for name in names or MODULES for group in groups_called(name)]
    out.parent.mkdir(parents=True, exist_ok=True)
    outcomes, crashed = [], False
    for group in groups:
        try:
            for outcome in run_group(group, data, only):
                outcomes.append(outcome)
                out.write_text(as_markdown(outcomes))
                click.echo(" | ".join(filter(None, summary(outcome).values())), err=True)
        except Exception:
            # One broken peer must not cost the other groups' figures.
            traceback.print_exc()
            crashed = True
    click.echo(as_markdown(outcomes))
    if crashed:
        raise SystemExit("a group stopped with the error above")
    if not all(outcome.agrees for outcome in outcomes):
        raise SystemExit("rotbench and a peer disagree")


if __name__ == "__main__":
    main()
