"""Steer against vanilla and tta4 with a stock DETR, over several seeds of random angles."""

from pathlib import Path

import click
import numpy as np

from rotbench.datasets import load_dataset
from rotbench.geometry import AngleSet
from rotbench.jobs.evaluate import evaluate
from rotbench.metrics.curves import Curve, gain, mean_point
from rotbench.models import load_detector
from rotbench.report.tables import Row, as_text
from rotbench.system.allocator import claim_process
from rotbench.system.files import write_text

RIVALS = ("tta4", "vanilla", "steer")
# Each setting's source, canvas, methods and angles. The first method is the one to beat.
SETTINGS = {
    "upright": ("coco", "expand", ("vanilla", "steer"), "0"),
    "coco": ("coco", "expand", RIVALS, "random"),
    "disc": ("coco", "disc", RIVALS, "random"),
    "voc": ("VOCdevkit", "expand", RIVALS, "random"),
}


def row(setting: str, seeds: tuple[Curve, ...], rival: tuple[Curve, ...]) -> Row:
    point, other = (mean_point([curve.mean for curve in curves]) for curves in (seeds, rival))
    errors = np.array([error for curve in seeds for error in curve.angle_errors])
    difference = "{:+.1f} ({:+.1f} to {:+.1f})".format(*gain(point, other))
    return {
        "setting": setting,
        "method": seeds[0].method,
        "mAP": point.scores[0],
        "AP50": point.scores[1],
        "gain on the first": "" if seeds is rival else difference,
        "passes": f"{np.mean([curve.passes for curve in seeds]):.2f}",
        "time": f"{sum(c.seconds for c in seeds) / sum(c.seconds for c in rival):.2f}",
        "median error": float(np.median(errors)) if len(errors) else "",
        "within 22.5": f"{np.mean(errors <= 22.5):.0%}" if len(errors) else "",
    }


@click.command(help=__doc__)
@click.argument("settings", nargs=-1, type=click.Choice(list(SETTINGS)))
@click.option("--data", type=Path, required=True, help="Holds coco and VOCdevkit.")
@click.option("--out", type=Path, default="runs/reproduce-steer")
@click.option("--seeds", type=click.IntRange(1), default=3)
def main(settings: tuple[str, ...], data: Path, out: Path, seeds: int) -> None:
    claim_process()
    detector, rows = load_detector("facebook/detr-resnet-50"), []
    for name in settings or SETTINGS:
        source, canvas, methods, text = SETTINGS[name]
        angle_sets = [
            AngleSet.parse(text, seed) for seed in range(seeds if text == "random" else 1)
        ]
        runs = [
            evaluate(
                load_dataset(data / source),
                detector,
                methods,
                angles,
                size=512,
                canvas=canvas,
                out=out / f"{name}-{angles.seed}",
            )
            for angles in angle_sets
        ]
        by_method = list(zip(*(run.curves for run in runs), strict=True))
        rows += [row(name, curves, by_method[0]) for curves in by_method]
    write_text(out / "table.md", as_text(rows) + "\n")
    print(as_text(rows))


if __name__ == "__main__":
    main()
