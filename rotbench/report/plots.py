"""The figures of a run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from rotbench.geometry import normalise, signed
from rotbench.metrics.ap import METRICS
from rotbench.metrics.curves import Curve, interval
from rotbench.metrics.occupancy import RULES, Occupancy
from rotbench.report.style import figure, legend_below, look

_CLASSES_SHOWN = 12


def labels_of(curves: Sequence[Curve]) -> list[str]:
    if len({curve.model for curve in curves}) == 1:
        return [curve.method for curve in curves]
    return [c.model if c.model == c.method else f"{c.model}, {c.method}" for c in curves]


def draw_all(curves: Sequence[Curve], folder: Path) -> list[str]:
    """Draw each figure that these curves have the data for, and return the names."""
    applicable = {
        "by-angle": (_by_angle, any(len(curve.by_angle) > 1 for curve in curves)),
        "polar": (_polar, any(len(curve.by_angle) > 1 for curve in curves)),
        "classes": (_classes, curves[0].upright and len(curves[0].points) > 1),
        "cost": (_cost, all(curve.seconds > 0 for curve in curves)),
        "angle-error": (_angle_error, any(curve.angle_errors for curve in curves)),
    }
    names = [name for name, (_, applies) in applicable.items() if applies]
    for name in names:
        applicable[name][0](curves, folder / name)
    return names


def _series(curve: Curve) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Angles from -180 to 180, with the scores and the intervals at each."""
    points = [(signed(float(point.angle)), point) for point in curve.by_angle]
    points += [(180, point) for angle, point in points if angle == -180 and len(points) > 2]
    points.sort(key=lambda pair: pair[0])
    scores = np.array([point.scores for _, point in points]).reshape(-1, 3)
    bands = np.array([interval(point.scores, point.draws) for _, point in points]).reshape(-1, 2, 3)
    return np.array([angle for angle, _ in points]), scores, bands.clip(0, 100)


def _by_angle(curves: Sequence[Curve], path: Path) -> None:
    with figure(path, 10, 3.3) as canvas:
        panels, handles = canvas.subplots(1, 3), []
        for index, curve in enumerate(curves):
            angles, scores, bands = _series(curve)
            for metric, axes in enumerate(panels):
                [line] = axes.plot(angles, scores[:, metric], **look(index))
                if len(curves) <= 4:
                    band = bands[..., metric].T
                    axes.fill_between(angles, *band, color=line.get_color(), alpha=0.12, lw=0)
            handles.append(line)
        for name, axes in zip(METRICS, panels, strict=True):
            axes.set(xlabel="Rotation (degrees)", ylabel=f"{name} (%)", ylim=(0, None))
            if np.ptp(axes.get_xlim()) > 180:
                axes.set(xticks=range(-180, 181, 90))
        legend_below(canvas, handles, labels_of(curves))


def _polar(curves: Sequence[Curve], path: Path) -> None:
    with figure(path, 10, 3.7) as canvas:
        panels, handles = canvas.subplots(1, 3, subplot_kw={"projection": "polar"}), []
        for index, curve in enumerate(curves):
            angles, scores, _ = _series(curve)
            gaps = np.diff(angles, append=angles[:1] + 360)
            if len(angles) > 2 and gaps[-1] <= gaps[:-1].max() + 1e-6:
                angles, scores = np.append(angles, angles[0] + 360), np.vstack([scores, scores[:1]])
            for metric, axes in enumerate(panels):
                [line] = axes.plot(np.radians(angles), scores[:, metric], **look(index))
            handles.append(line)
        for name, axes in zip(METRICS, panels, strict=True):
            axes.set(title=f"{name} (%)", theta_zero_location="N", rlabel_position=200)
            axes.set_ylim(0, max(1, 1.05 * axes.get_ylim()[1]))
            axes.yaxis.set_major_locator(MaxNLocator(4, prune="lower"))
            axes.tick_params(axis="y", labelsize=7, labelcolor="#666666")
            axes.spines["polar"].set_color("#bbbbbb")
        legend_below(canvas, handles, labels_of(curves))


def _classes(curves: Sequence[Curve], path: Path) -> None:
    first = curves[0]
    assert first.upright
    upright, mean = first.upright.class_scores[:, 0], first.mean.class_scores[:, 0]
    known = np.flatnonzero(np.isfinite(upright - mean))
    worst = known[np.argsort((mean - upright)[known], kind="stable")][:_CLASSES_SHOWN]
    names, places = [first.classes[index] for index in worst], np.arange(len(worst))
    with figure(path, 7, 1.2 + 0.24 * len(worst)) as canvas:
        axes = canvas.subplots()
        axes.hlines(places, mean[worst], upright[worst], color="#cccccc", linewidth=3)
        handles = axes.plot(upright[worst], places, "|", color="black", ms=10, mew=2)
        for index, curve in enumerate(curves):
            scores = dict(zip(curve.classes, curve.mean.class_scores[:, 0], strict=True))
            dots = look(index) | {"linestyle": "none", "markersize": 6}
            handles += axes.plot([scores.get(name, np.nan) for name in names], places, **dots)
        axes.set_yticks(places, [name[:30] for name in names])
        axes.set(xlabel="AP (%), mean over the angles", xlim=(0, None))
        axes.set_ylim(len(worst) - 0.4, -0.6)
        axes.grid(False, axis="y")
        labels = labels_of(curves)
        legend_below(canvas, handles, [f"{labels[0]}, upright", *labels])


def _cost(curves: Sequence[Curve], path: Path) -> None:
    with figure(path, 5, 3.4) as canvas:
        axes, handles = canvas.subplots(), []
        for index, curve in enumerate(curves):
            score, draws = curve.mean.scores[0], curve.mean.draws[:, 0]
            reach = np.abs(interval(score, draws) - score)[:, None]
            dots = look(index) | {"linestyle": "none", "markersize": 7}
            handles.append(axes.errorbar(curve.seconds, score, reach, capsize=3, **dots))
        axes.set(xlabel="Seconds an image", ylabel="Mean mAP (%)", ylim=(0, None))
        axes.set_xlim(0, 1.1 * max(curve.seconds for curve in curves))
        legend_below(canvas, handles, labels_of(curves))


def _angle_error(curves: Sequence[Curve], path: Path) -> None:
    with figure(path, 5, 3.4) as canvas:
        axes, handles, labels = canvas.subplots(), [], []
        for index, (curve, label) in enumerate(zip(curves, labels_of(curves), strict=True)):
            if errors := sorted(curve.angle_errors):
                shares = np.linspace(0, 100, len(errors) + 1)
                steps = look(index) | {"marker": None, "drawstyle": "steps-post"}
                handles += axes.plot([0, *errors, 180], [*shares, 100], **steps)
                labels.append(f"{label}, median {np.median(errors):.1f}°")
        axes.set(xlabel="Error of the estimated angle (degrees)", ylabel="Images within it (%)")
        axes.set(xticks=range(0, 181, 30), xlim=(0, 180), ylim=(0, 101))
        legend_below(canvas, handles, labels)


def draw_occupancy(measured: Occupancy, path: Path) -> None:
    angles = np.array(list(map(normalise, measured.angles)))
    order = np.argsort(angles)
    shape = "mask" if measured.has_masks else "original box"
    values = {f"Share of the box that the {shape} fills": measured.occupancy}
    values[f"IoU with the {shape}'s own bounds"] = measured.iou
    with figure(path, 9, 3.3) as canvas:
        for axes, (title, table) in zip(canvas.subplots(1, 2), values.items(), strict=True):
            handles: list[Any] = []
            for index in range(len(RULES)):
                style = look(index) | ({"marker": None} if len(angles) > 24 else {})
                handles += axes.plot(angles[order], table[order, index], **style)
            axes.set(title=title, xlabel="Rotation (degrees)", ylim=(0, None))
            if np.ptp(angles) > 180:
                axes.set(xticks=range(0, 361, 45))
        legend_below(canvas, handles, list(RULES))


def draw_training(log: Sequence[dict[str, float]], path: Path) -> None:
    epochs = [row["epoch"] for row in log]
    with figure(path, 8, 3) as canvas:
        panels = zip(
            canvas.subplots(1, 2),
            ("loss", "val_mAP"),
            ("Training loss", "Validation mAP (%)"),
            strict=True,
        )
        for index, (axes, column, title) in enumerate(panels):
            axes.plot(epochs, [row[column] for row in log], **look(index))
            axes.set(xlabel="Epoch", title=title, ylim=(0, None))
            axes.locator_params(axis="x", integer=True)
