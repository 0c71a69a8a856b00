"""The figures of a run, sized for a two-column paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, MultipleLocator

from rotbench.metrics.curves import Curve, interval
from rotbench.metrics.means import METRICS
from rotbench.metrics.occupancy import RULES, Occupancy
from rotbench.report.names import labels_of, shown_angle, where_measured
from rotbench.report.style import COLUMN_INCHES, PAGE_INCHES, figure, legend_below, look, shortened

_CLASSES_SHOWN = 12
_MOST_BANDS = 4
_MOST_MARKERS = 37


@dataclass(frozen=True)
class _Series:
    """A row, with the name and the look that it has in every figure."""

    curve: Curve
    label: str
    look: dict[str, Any]


def draw_all(curves: Sequence[Curve], folder: Path) -> list[str]:
    """Draw each figure that these curves have the data for, and return the names."""
    labels = labels_of(curves)
    rows = [_Series(curve, labels[index], look(index)) for index, curve in enumerate(curves)]
    swept = [row for row in rows if row.curve.by_angle]
    # These figures set means side by side, which is fair only on the same images and angles.
    ranked = [row for row in rows if row.curve.setting == curves[0].setting]
    timed = [row for row in ranked if row.curve.seconds > 0]
    probed = [row for row in rows if row.curve.angle_errors]
    names = []
    if any(len(curve.by_angle) > 1 for curve in curves):
        _by_angle(swept, folder / "by-angle", METRICS)
        _by_angle(swept, folder / "by-angle-map", METRICS[:1])
        _polar(swept, folder / "polar")
        names += ["by-angle", "by-angle-map", "polar"]
    if len(worst := _worst_classes(curves[0])):
        _classes(ranked, worst, folder / "classes")
        names.append("classes")
    if len(timed) > 1:
        _cost(timed, folder / "cost")
        names.append("cost")
    if probed:
        _angle_error(probed, folder / "angle-error")
        names.append("angle-error")
    return names


def _along_angles(angles: Sequence[Any], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The angles in order from -180 to 180 and their rows of `values`, ready for a line."""
    shown = np.array([shown_angle(angle) for angle in angles])
    order = np.argsort(shown)
    shown, values = shown[order], values[order]
    if len(shown) > 2:
        if shown[-1] == 180 and shown[0] < 0:
            shown, values = np.append(-180, shown), np.concatenate([values[-1:], values])
        # No line crosses a half of the circle that was not measured.
        gaps = np.flatnonzero(np.diff(shown) >= 180) + 1
        shown, values = np.insert(shown, gaps, shown[gaps]), np.insert(values, gaps, np.nan, 0)
    return shown, values


def _scores(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """The angles, and at each the score and its interval's two ends, as (angles, 3, metrics)."""
    points = curve.by_angle
    values = np.array([[p.scores, *interval(p.scores, p.draws).clip(0, 100)] for p in points])
    return _along_angles([point.angle for point in points], values)


def _line(style: dict[str, Any], angles: np.ndarray) -> dict[str, Any]:
    return style | ({"marker": None} if len(angles) > _MOST_MARKERS else {})


def _angle_axis(axes: Any) -> None:
    span = np.ptp(axes.get_xlim())
    if span > 60:
        axes.xaxis.set_major_locator(MultipleLocator(90 if span > 210 else 45 if span > 90 else 15))
    axes.set_xlabel("Rotation (degrees)")


def _from_zero(axes: Any, least: float = 1) -> None:
    axes.set_ylim(0, max(least, 1.06 * axes.dataLim.y1))


def _legend(canvas: Any, handles: list[Any], rows: Sequence[_Series]) -> None:
    legend_below(canvas, handles, [row.label for row in rows])


def _by_angle(rows: Sequence[_Series], path: Path, metrics: Sequence[str]) -> None:
    with figure(path, PAGE_INCHES if len(metrics) > 1 else COLUMN_INCHES, 2.3) as canvas:
        panels, handles = canvas.subplots(1, len(metrics), squeeze=False)[0], []
        for row in rows:
            angles, values = _scores(row.curve)
            for metric, axes in enumerate(panels):
                scores, low, high = values[..., metric].T
                [line] = axes.plot(angles, scores, **_line(row.look, angles))
                if len(rows) <= _MOST_BANDS:
                    axes.fill_between(angles, low, high, color=line.get_color(), alpha=0.12, lw=0)
            handles.append(line)
        for name, axes in zip(metrics, panels, strict=True):
            axes.set_ylabel(f"{name} (%)")
            _from_zero(axes)
            _angle_axis(axes)
        _legend(canvas, handles, rows)


def _polar(rows: Sequence[_Series], path: Path) -> None:
    with figure(path, COLUMN_INCHES, 2.9) as canvas:
        axes, handles = canvas.subplots(subplot_kw={"projection": "polar"}), []
        for row in rows:
            angles, values = _scores(row.curve)
            scores = values[:, 0, 0]
            if len(angles) > 2 and 0 < angles[0] + 360 - angles[-1] < 180:
                angles, scores = np.append(angles, angles[0] + 360), np.append(scores, scores[0])
            handles += axes.plot(np.radians(angles), scores, **_line(row.look, angles))
        spokes = range(0, 360, 45)
        axes.set_thetagrids(spokes, [f"{shown_angle(a):g}°".replace("-", "\u2212") for a in spokes])
        axes.set(theta_zero_location="N", rlabel_position=200)
        axes.set_title("mAP (%)", loc="left", y=1)
        _from_zero(axes)
        axes.yaxis.set_major_locator(MaxNLocator(4, prune="lower", steps=[1, 2, 2.5, 5, 10]))
        axes.tick_params(axis="x", pad=0)
        axes.tick_params(axis="y", labelsize=7, labelcolor="#555555")
        axes.spines["polar"].set_color("#bbbbbb")
        _legend(canvas, handles, rows)


def _worst_classes(curve: Curve) -> np.ndarray:
    """The indices of the classes that lose most from upright to the mean, worst first."""
    if not curve.upright or curve.is_upright_only or curve.is_random:
        return np.zeros(0, int)
    change = curve.mean.class_scores[:, 0] - curve.upright.class_scores[:, 0]
    known = np.flatnonzero(np.isfinite(change))
    return known[np.argsort(change[known], kind="stable")][:_CLASSES_SHOWN]


def _classes(rows: Sequence[_Series], worst: np.ndarray, path: Path) -> None:
    first = rows[0].curve
    assert first.upright
    upright, mean = first.upright.class_scores[worst, 0], first.mean.class_scores[worst, 0]
    names, places = [first.classes[index] for index in worst], np.arange(len(worst))
    with figure(path, COLUMN_INCHES, 0.9 + 0.17 * len(worst)) as canvas:
        axes, handles = canvas.subplots(), []
        axes.hlines(places, mean, upright, color="#cccccc", linewidth=2)
        for row in rows:
            scores = dict(zip(row.curve.classes, row.curve.mean.class_scores[:, 0], strict=True))
            dots = row.look | {"linestyle": "none", "markersize": 4, "clip_on": False}
            handles += axes.plot([scores.get(name, np.nan) for name in names], places, **dots)
        handles += axes.plot(upright, places, "|", color="black", ms=7, mew=1.3, clip_on=False)
        axes.set_yticks(places, [shortened(name, 18) for name in names])
        axes.set_xlabel(f"AP (%), {where_measured(first)}")
        axes.set(xlim=(0, max(1, 1.04 * axes.dataLim.x1)), ylim=(len(worst) - 0.4, -0.6))
        axes.grid(False, axis="y")
        legend_below(canvas, handles, [*(row.label for row in rows), f"{rows[0].label} at 0°"])


def _cost(rows: Sequence[_Series], path: Path) -> None:
    slowest = max(row.curve.seconds for row in rows)
    unit, factor = ("Seconds", 1) if slowest >= 1 else ("Milliseconds", 1000)
    with figure(path, COLUMN_INCHES, 2.3) as canvas:
        axes, handles = canvas.subplots(), []
        for row in rows:
            mean, cost = row.curve.mean, factor * row.curve.seconds
            ends = interval(mean.scores[0], mean.draws[:, 0]).clip(0, 100)
            axes.plot([cost, cost], ends, color=row.look["color"], marker="_", ms=5, lw=0.9)
            handles += axes.plot(cost, mean.scores[0], **row.look | {"linestyle": "none"}, ms=4.5)
        axes.set(xlabel=f"{unit} an image", xlim=(0, 1.1 * factor * slowest))
        axes.set_ylabel("mAP (%)" if len(rows[0].curve.points) == 1 else "Mean mAP (%)")
        _from_zero(axes)
        _legend(canvas, handles, rows)


def _angle_error(rows: Sequence[_Series], path: Path) -> None:
    with figure(path, COLUMN_INCHES, 2.3) as canvas:
        axes, handles, labels = canvas.subplots(), [], []
        for row in rows:
            errors = sorted(row.curve.angle_errors)
            shares = np.linspace(0, 100, len(errors) + 1)
            steps = row.look | {"marker": None, "drawstyle": "steps-post"}
            handles += axes.plot([0, *errors, 180], [*shares, 100], **steps)
            labels.append(f"{row.label} (median {np.median(errors):.1f}°)")
        axes.set(xlabel="Error of the estimated angle (degrees)", ylabel="Images within it (%)")
        axes.set(xticks=range(0, 181, 30), xlim=(0, 180), ylim=(0, 101))
        legend_below(canvas, handles, labels)


def draw_occupancy(measured: Occupancy, path: Path) -> None:
    """How well each box rule fits the objects at each angle, as `path` in PNG and PDF."""
    shape = "mask" if measured.has_masks else "original box"
    tables = {f"Share of the box that the {shape} fills": measured.occupancy}
    tables[f"IoU with the {shape}'s own bounds"] = measured.iou
    with figure(path, PAGE_INCHES, 2.5) as canvas:
        for axes, (title, table) in zip(canvas.subplots(1, 2), tables.items(), strict=True):
            angles, values = _along_angles(list(measured.angles), table)
            handles: list[Any] = []
            for index in range(len(RULES)):
                handles += axes.plot(angles, values[:, index], **_line(look(index), angles))
            axes.set_title(title)
            _from_zero(axes, least=0.01)
            _angle_axis(axes)
        legend_below(canvas, handles, list(RULES))


def draw_training(log: Sequence[dict[str, float]], path: Path) -> None:
    """The `loss` and the `val_mAP` by `epoch`, each for the rows that have it."""
    panels = []
    for column, title in (("loss", "Training loss"), ("val_mAP", "Validation mAP (%)")):
        known = [(row["epoch"], row[column]) for row in log if np.isfinite(row.get(column, np.nan))]
        if known or column == "loss":
            panels.append((title, np.reshape(known, (-1, 2))))
    with figure(path, PAGE_INCHES if len(panels) > 1 else COLUMN_INCHES, 2.3) as canvas:
        grid = canvas.subplots(1, len(panels), squeeze=False, sharex=True)[0]
        for index, (axes, (title, values)) in enumerate(zip(grid, panels, strict=True)):
            axes.plot(*values.T, **look(index))
            axes.set(xlabel="Epoch", title=title)
            _from_zero(axes, least=0.01)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
