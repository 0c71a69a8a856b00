"""The scale of a model whose input has a fixed size, and what that scale costs it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rotbench.datasets import Dataset, Sample
from rotbench.errors import RotbenchError
from rotbench.evaluation.rows import Row
from rotbench.evaluation.scoring import Scoreboard
from rotbench.evaluation.sweep import Sweep
from rotbench.geometry import AngleSet, Size
from rotbench.methods import make_method


def check_views_fit(rows: Sequence[Row], dataset: Dataset) -> None:
    """Refuse a `--size` at which some turn would be shrunk, and the curve would show that."""
    sizes = set(map(_unrotated, dataset.samples))
    for row in _at_one_scale(rows):
        largest = min(row.detector.scale_at_any_angle(size) * max(size) for size in sizes)
        if row.size and row.size > largest:
            raise RotbenchError(
                f"--size {row.size}: turned images would not fit the fixed input of {row.model}; "
                f"use at most {math.floor(largest)}, or leave --size out"
            )


def upright_sweep(sweep: Sweep) -> Sweep | None:
    """Each such model on the level images: at the sweep's scale, and then filling its input."""
    rows = []
    for row in _at_one_scale(sweep.rows):
        plain = replace(row, method=make_method("vanilla"))
        rows += [plain, replace(plain, size=None, fills_input=True)]
    if not rows or sweep.dataset.rotated:
        return None
    staging = replace(sweep.staging, angles=AngleSet((0.0,)))
    return Sweep(sweep.dataset, rows, staging, sweep.folder / "upright", sweep.class_map)


def scale_notes(sweep: Sweep, upright: Sweep | None) -> list[str]:
    """A sentence or two for each model with a fixed input."""
    scores = []
    if upright:
        board = Scoreboard(upright)
        board.score()
        scores = [curve.mean.scores[0] for curve in board.curves]
    notes = []
    for number, row in enumerate(_at_one_scale(sweep.rows)):
        assert row.detector.input_size
        sizes = list(map(_unrotated, sweep.dataset.samples))
        side = np.median([row.scale(size) * max(size) for size in sizes])
        scale = np.median([row.scale(size) for size in sizes])
        note = (
            "{} takes {} x {} pixels. ".format(row.model, *row.detector.input_size)
            + f"So that every turn fits at one scale, images were scaled by {scale:.2f}, "
            + f"to a long side of {side:.0f} (medians)."
        )
        if scores:
            here, filled = scores[2 * number : 2 * number + 2]
            note += (
                f" Upright it scores {here:.1f} mAP at that scale, "
                f"and {filled:.1f} when the image fills the input."
            )
        notes.append(note)
    return notes


def _at_one_scale(rows: Sequence[Row]) -> list[Row]:
    """A row of each model with a fixed input."""
    fixed = {row.model: row for row in rows if row.detector.input_size and not row.fills_input}
    return list(fixed.values())


def _unrotated(sample: Sample) -> Size:
    return sample.source_size or sample.size
