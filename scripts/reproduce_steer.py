"""Steer, vote8 and radial against vanilla and tta4, with a stock DETR and no training."""

from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

from rotbench.datasets import load_dataset
from rotbench.geometry import AngleSet
from rotbench.jobs.evaluate import evaluate
from rotbench.metrics.ap import METRICS
from rotbench.metrics.curves import Curve, Point, interval, mean_point
from rotbench.models import load_detector
from rotbench.report.tables import Row, as_text
from rotbench.system.allocator import claim_process
from rotbench.system.files import write_text


@dataclass(frozen=True)
class Setting:
    source: str
    methods: str
    """The first is the one to beat."""
    seeds: int = 0
    """Of random angles. With none, the images are shown as they are."""
    canvas: str = "expand"
    size: int | None = 512
    metric: str = "mAP"


SETTINGS = {
    "fisheye": Setting("fisheye", "tta4,vanilla,vote8,radial,steer", size=None, metric="AP50"),
    "ceiling": Setting("ceiling", "tta4,vanilla,vote8,steer"),
    "upright": Setting("coco", "vanilla,steer"),
    "coco": Setting("coco", "tta4,vanilla,vote8,steer", seeds=3),
    "disc": Setting("coco", "tta4,vanilla,steer", seeds=1, canvas="disc"),
    "voc": Setting("VOCdevkit", "tta4,vanilla,steer", seeds=3),
}


def row(name: str, seeds: tuple[Curve, ...], rival: tuple[Curve, ...]) -> Row:
    point, other = (mean_point([curve.mean for curve in curves]) for curves in (seeds, rival))
    errors = np.array([error for curve in seeds for error in curve.angle_errors])
    column = METRICS.index(SETTINGS[name].metric)
    return {
        "setting": name,
        "method": seeds[0].method,
        "metric": METRICS[column],
        "score": with_interval("{:.1f}", point.scores, point.draws, column),
        "gain on the first": "" if seeds is rival else gain(point, other, column),
        "person": point.class_scores[seeds[0].classes.index("person"), column],
        "passes": f"{np.mean([curve.passes for curve in seeds]):.2f}",
        "time": f"{sum(c.seconds for c in seeds) / sum(c.seconds for c in rival):.2f}",
        "median error": float(np.median(errors)) if len(errors) else "",
        "within 22.5": f"{np.mean(errors <= 22.5):.0%}" if len(errors) else "",
    }


def gain(point: Point, other: Point, column: int) -> str:
    return with_interval("{:+.1f}", point.scores - other.scores, point.draws - other.draws, column)


def with_interval(form: str, scores: np.ndarray, draws: np.ndarray, column: int) -> str:
    return f"{form} ({form} to {form})".format(scores[column], *interval(scores, draws)[:, column])


@click.command(help=__doc__)
@click.argument("settings", nargs=-1, type=click.Choice(list(SETTINGS)))
@click.option("--data", type=Path, required=True, help="Holds each setting's source.")
@click.option("--seeds", type=click.IntRange(1), default=3, help="The most seeds of a setting.")
@click.option("--runs", type=Path, default="runs/reproduce-steer")
@click.option("--table", type=Path, default="runs/reproduce-steer/table.md")
def main(settings: tuple[str, ...], data: Path, seeds: int, runs: Path, table: Path) -> None:
    claim_process()
    detector, rows = load_detector("facebook/detr-resnet-50"), []
    for name in settings or SETTINGS:
        setting = SETTINGS[name]
        angle_sets = [AngleSet.parse("random", seed) for seed in range(min(seeds, setting.seeds))]
        results = [
            evaluate(
                load_dataset(data / setting.source),
                detector,
                setting.methods,
                angles,
                size=setting.size,
                canvas=setting.canvas,
                out=runs / f"{name}-{angles.seed}",
            )
            for angles in angle_sets or [AngleSet.parse("0")]
        ]
        by_method = list(zip(*(run.curves for run in results), strict=True))
        rows += [row(name, curves, by_method[0]) for curves in by_method]
    write_text(table, as_text(rows, left=3) + "\n")
    print(as_text(rows, left=3))


if __name__ == "__main__":
    main()
