"""Fit the orientation probe that ships with rotbench, on training images only."""

from pathlib import Path

import click
import numpy as np

from rotbench.datasets import load_dataset
from rotbench.methods.steer.probe import SHIPPED
from rotbench.report.tables import as_text
from rotbench.system.allocator import claim_process
from rotbench.training.probe_fit import Examples, error_summary, fit, make_examples

# Source, split, every n-th image, and turned copies of each. INRIA's streets are much alike.
SOURCES = (("coco", "train", 1, 2), ("VOCdevkit", "trainval", 1, 2), ("inria", "train", 4, 1))


def training_photos(data: Path) -> list[tuple[Path, int]]:
    return [
        (sample.path, copies)
        for name, split, step, copies in SOURCES
        for sample in load_dataset(data / name, split).samples[::step]
    ]


def training_examples(data: Path, work: Path) -> Examples:
    """The features take minutes, so they are kept in `work`."""
    kept = work / "probe-examples.npz"
    if not kept.exists():
        examples = make_examples(training_photos(data))
        work.mkdir(parents=True, exist_ok=True)
        np.savez(kept, **vars(examples))
    return Examples(**np.load(kept))


@click.command(help=__doc__)
@click.option("--data", type=Path, required=True, help="Holds coco, VOCdevkit and inria.")
@click.option("--work", type=Path, default="runs/steer-fit")
@click.option("--out", type=Path, default=SHIPPED)
def main(data: Path, work: Path, out: Path) -> None:
    claim_process()
    examples = training_examples(data, work)
    held = examples[examples.photos % 5 == 0]
    errors = fit(examples[examples.photos % 5 != 0]).errors(held.features, held.angles)
    print(as_text([{"held-out examples": len(errors)} | error_summary(errors)], left=0))
    fit(examples).save(out)


if __name__ == "__main__":
    main()
