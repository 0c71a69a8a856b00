"""Rows of scores, and how they are written for a spreadsheet and for the terminal."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rotbench.errors import printable
from rotbench.metrics.curves import Curve, comparable_sets, gain, interval
from rotbench.metrics.means import METRICS
from rotbench.report.names import labels_of, set_names, shown_angle
from rotbench.system.files import write_text

Row = dict[str, Any]

NAME_COLUMNS = ("name", "model", "method", "set")
"""The columns of the tables for people that hold text. They come first."""
KEPT_NOTE = (
    "Kept is the mean as a share of the model's best upright score under any method, "
    "and at most 100%."
)


def scene_notes(curves: Sequence[Curve]) -> list[str]:
    """A sentence for each row that tells kinds of scene apart."""
    notes = []
    for curve, label in zip(curves, labels_of(curves), strict=True):
        if curve.scenes:
            counts = ", ".join(f"{count:,} {scene}" for scene, count in curve.scenes.items())
            notes.append(f"Scenes, as {label} read them: {counts}.")
    return notes


def cell(value: Any, digits: int) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{round(value, digits) + 0.0:.{digits}f}"
    return str(value)


def angle_cell(angle: float | str) -> str:
    return angle if isinstance(angle, str) else f"{angle:.9g}"


def write_csv(path: Path, rows: Sequence[Row], digits: int = 3) -> None:
    def inert(text: str) -> str:
        # A spreadsheet would run these as formulas.
        is_number = text.removeprefix("-").replace(".", "", 1).isdecimal()
        return f"'{text}" if text.lstrip()[:1] in ("=", "+", "-", "@") and not is_number else text

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([list(rows[0])] if rows else [])
    writer.writerows([inert(cell(value, digits)) for value in row.values()] for row in rows)
    write_text(path, text.getvalue())


def as_text(rows: Sequence[Row], digits: int = 1, left: int = 2) -> str:
    """Aligned columns that are also a Markdown table. The first `left` of them hold text."""
    lines = [list(rows[0])]
    for row in rows:
        texts = [printable(cell(value, digits)) or "-" for value in row.values()]
        lines.append([text.replace("|", r"\|") for text in texts])
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * (w - 1) + ("-" if i < left else ":") for i, w in enumerate(widths)])
    aligned = [
        [
            text.ljust(widths[i]) if i < left else text.rjust(widths[i])
            for i, text in enumerate(line)
        ]
        for line in lines
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in aligned)


def _names(curve: Curve) -> Row:
    return {"model": curve.model, "method": curve.method}


def results(curves: Sequence[Curve]) -> list[Row]:
    """The rows of `results.csv`, with the angles as the user gave them."""
    return [
        _names(curve)
        | {"angle": angle_cell(point.angle), "images": point.images}
        | dict(zip(METRICS, point.scores.tolist(), strict=True))
        for curve in curves
        for point in curve.points
    ]


def per_class(curves: Sequence[Curve]) -> list[Row]:
    """The rows of `per_class.csv`."""
    return [
        _names(curve)
        | {"angle": angle_cell(point.angle), "class": name}
        | dict(zip(("AP", *METRICS[1:]), scores, strict=True))
        for curve in curves
        for point in curve.points
        for name, scores in zip(curve.classes, point.class_scores.tolist(), strict=True)
        if not math.isnan(scores[0])
    ]


def kept(curve: Curve, curves: Sequence[Curve]) -> float:
    """The mean mAP, in percent of the best upright mAP of the same model under any method.

    A row's own upright score would reward a method for lowering it. NaN where there is nothing to
    keep, nothing was rotated, or upright is only a bin with other photos than the rest.
    """
    if curve.is_random or curve.is_upright_only:
        return math.nan
    peers = [c for c in curves if (c.model, c.setting) == (curve.model, curve.setting)]
    best = max((float(peer.upright.scores[0]) for peer in peers if peer.upright), default=0)
    if not best >= 1:
        return math.nan
    # A model that is weakest upright cannot keep more than all of it.
    return float(np.minimum(100 * curve.mean.scores[0] / best, 100))


def summary(curves: Sequence[Curve]) -> list[Row]:
    """mAP upright, on average and at worst, and each row's gain on the first that it pairs with."""
    firsts = {members[0].setting: members[0] for members in comparable_sets(curves)}
    has_labels = any(curve.label for curve in curves)
    rows = []
    for curve in curves:
        mean, worst, first = curve.mean, curve.worst, firsts[curve.setting]
        low, high = interval(mean.scores[0], mean.draws[:, 0]).clip(0, 100).tolist()
        gains = (math.nan,) * 3 if curve is first else gain(mean, first.mean)
        row = _names(curve) | {
            "upright": float(curve.upright.scores[0]) if curve.upright else math.nan,
            "mean": float(mean.scores[0]),
            "worst": float(worst.scores[0]) if worst else math.nan,
            "worst_angle": angle_cell(worst.angle) if worst else "",
            "kept": kept(curve, curves),
            "mean_low": low,
            "mean_high": high,
            **dict(zip(("gain", "gain_low", "gain_high"), gains, strict=True)),
            "passes": float(curve.passes),
        }
        if has_labels:
            row["label"] = curve.label
        rows.append(row)
    return rows


def seconds_cell(seconds: float) -> str:
    """Milliseconds' precision, or more where that would leave fewer than two digits."""
    if math.isnan(seconds):
        return ""
    digits = 1 - math.floor(math.log10(seconds)) if seconds > 0 else 0
    return f"{seconds:.{max(3, digits)}f}"


def signed_cell(value: float) -> str:
    """One decimal with its sign, and never -0.0."""
    return f"{round(value, 1) + 0.0:+.1f}"


def _readable_names(curves: Sequence[Curve]) -> list[Row]:
    if any(curve.label for curve in curves):
        return [{"name": label} for label in labels_of(curves)]
    return [_names(curve) for curve in curves]


def readable_results(curves: Sequence[Curve]) -> list[Row]:
    """`results` for people: under the rows' names, and in order from -180 to 180 degrees."""
    rows = []
    for curve, names in zip(curves, _readable_names(curves), strict=True):
        points = [(p.angle, p) for p in curve.points if isinstance(p.angle, str)]
        for point in sorted(curve.by_angle, key=lambda point: shown_angle(point.angle)):
            points.append((angle_cell(shown_angle(point.angle)), point))
        for angle, point in points:
            scores = dict(zip(METRICS, point.scores.tolist(), strict=True))
            rows.append(names | {"angle": angle, "images": point.images} | scores)
    return rows


def readable_summary(curves: Sequence[Curve]) -> list[Row]:
    """`summary` for people, without the columns that this run leaves empty or would repeat."""
    sets = set_names(curves)
    is_upright_only = all(curve.is_upright_only for curve in curves)
    rows = []
    for curve, names, scores in zip(curves, _readable_names(curves), summary(curves), strict=True):
        row = names | {"set": sets[curve.setting]}
        if is_upright_only:
            row["upright mAP"] = cell(scores["mean"], 1)
        else:
            row |= {"upright": cell(scores["upright"], 1), "mean mAP": cell(scores["mean"], 1)}
        row |= dict.fromkeys(("95% interval", "worst", "kept", "gain", "passes"), "")
        if not math.isnan(scores["mean"]):
            row["95% interval"] = f"{scores['mean_low']:.1f} to {scores['mean_high']:.1f}"
        if curve.worst and len(curve.by_angle) > 1:
            row["worst"] = f"{scores['worst']:.1f} at {angle_cell(shown_angle(curve.worst.angle))}"
        if not math.isnan(scores["kept"]):
            row["kept"] = f"{scores['kept']:.0f}%"
        if not math.isnan(scores["gain"]):
            change, low, high = (signed_cell(scores[k]) for k in ("gain", "gain_low", "gain_high"))
            row["gain"] = f"{change} ({low} to {high})"
        if not math.isnan(curve.passes):
            row["passes"] = f"{curve.passes:.3g}"
        rows.append(row | {"s/image": seconds_cell(curve.seconds)})
    return [{key: row[key] for key in row if any(other[key] for other in rows)} for row in rows]


def name_columns(rows: Sequence[Row]) -> int:
    """How many columns of a table for people hold text."""
    return sum(key in NAME_COLUMNS for key in rows[0])
