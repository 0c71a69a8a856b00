"""Time each feature beside its peer, and check that both computed the same thing."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from rotbench.report.tables import as_text
from scripts.bench import data as data_cases
from scripts.bench.harness import Comparison, compare

GROUPS = ("make-dataset", "score", "occupancy", "vanilla", "pooling", "detr-sweep", "rcnn-sweep")


def cases(group: str, data: Path, work: Path) -> Iterator[Comparison]:
    if group in GROUPS[:3]:
        return getattr(data_cases, group.replace("-", "_"))(data, work)
    from scripts.bench import networks

    if group in ("vanilla", "pooling"):
        return getattr(networks, group)(data, work)
    return networks.sweep("DETR" if group == "detr-sweep" else "Faster R-CNN", data, work)


@click.command(help=__doc__)
@click.argument("groups", nargs=-1, type=click.Choice(GROUPS))
@click.option("--data", type=Path, required=True, help="The folder that holds coco.")
def main(groups: tuple[str, ...], data: Path) -> None:
    rows = []
    for group in groups or GROUPS:
        with tempfile.TemporaryDirectory() as work:
            for case in cases(group, data, Path(work)):
                rows.append(compare(case))
                click.echo(
                    f"{case.work}, {case.input}: {rows[-1]['ratio']}x {case.against}", err=True
                )
    print(as_text(rows, left=3))
    if any("FAILS" in row["check"] for row in rows):
        raise SystemExit("rotbench and a peer disagree")


if __name__ == "__main__":
    main()
