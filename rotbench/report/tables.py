"""Tables for a spreadsheet and for the terminal."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rotbench.errors import printable
from rotbench.metrics.ap import METRICS
from rotbench.metrics.curves import Curve, gain, interval
from rotbench.system.files import write_text

Row = dict[str, Any]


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
    lines += [[printable(cell(value, digits)) or "-" for value in row.values()] for row in rows]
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
    return [
        _names(curve)
        | {"angle": angle_cell(point.angle), "images": point.images}
        | dict(zip(METRICS, point.scores.tolist(), strict=True))
        for curve in curves
        for point in curve.points
    ]


def per_class(curves: Sequence[Curve]) -> list[Row]:
    return [
        _names(curve)
        | {"angle": angle_cell(point.angle), "class": name}
        | dict(zip(("AP", *METRICS[1:]), scores, strict=True))
        for curve in curves
        for point in curve.points
        for name, scores in zip(curve.classes, point.class_scores.tolist(), strict=True)
        if not math.isnan(scores[0])
    ]


def summary(curves: Sequence[Curve]) -> list[Row]:
    """mAP upright, on average and at worst, and each row's paired gain on the first."""
    rows, first = [], curves[0]
    for curve in curves:
        mean = curve.mean
        upright = float(curve.upright.scores[0]) if curve.upright else math.nan
        scored = [point for point in curve.by_angle if not math.isnan(point.scores[0])]
        worst = min(scored, key=lambda point: point.scores[0], default=None)
        low, high = interval(mean.scores[0], mean.draws[:, 0]).clip(0, 100).tolist()
        is_paired = curve is not first and curve.setting == first.setting
        gains = gain(mean, first.mean) if is_paired else (math.nan,) * 3
        rows.append(
            _names(curve)
            | {"upright": upright, "mean": float(mean.scores[0])}
            | {"worst": float(worst.scores[0]) if worst else math.nan}
            | {"worst_angle": angle_cell(worst.angle) if worst else ""}
            | {"kept": 100 * float(mean.scores[0]) / upright if upright >= 1 else math.nan}
            | {"mean_low": low, "mean_high": high}
            | dict(zip(("gain", "gain_low", "gain_high"), gains, strict=True))
            | {"passes": float(curve.passes)}
        )
    return rows


def readable_summary(curves: Sequence[Curve]) -> list[Row]:
    """`summary` for people, without the columns that this run leaves empty."""

    def known(template: str, *values: Any) -> str:
        return "" if math.isnan(values[0]) else template.format(*values)

    rows = [
        _names(curve)
        | {
            "upright": known("{:.1f}", row["upright"]),
            "mean mAP": known("{:.1f}", row["mean"]),
            "95% interval": known("{:.1f} to {:.1f}", row["mean_low"], row["mean_high"]),
            "worst": known("{:.1f} at {}", row["worst"], row["worst_angle"]),
            "kept": known("{:.0f}%", row["kept"]),
            "gain": known(
                "{:+.1f} ({:+.1f} to {:+.1f})", row["gain"], row["gain_low"], row["gain_high"]
            ),
            "passes": known("{:.3g}", row["passes"]),
            "s/image": known("{:.3f}", curve.seconds),
        }
        for curve, row in zip(curves, summary(curves), strict=True)
    ]
    return [{key: row[key] for key in row if any(other[key] for other in rows)} for row in rows]
