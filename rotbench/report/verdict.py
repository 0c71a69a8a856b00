"""A run's findings in plain sentences."""

import math
from collections.abc import Mapping, Sequence

from rotbench.metrics.curves import Curve, Point, comparable_sets, gain
from rotbench.report.names import (
    PLAIN_METHODS,
    degrees,
    full_name,
    labels_of,
    set_names,
    where_measured,
)
from rotbench.report.tables import seconds_cell, signed_cell

# A score or a difference below this prints as 0.0.
_VISIBLE = 0.05
# Stored resamples are rounded, so an interval that ends at 0 may end this far from it.
_ROUNDING = 0.002
_FEW_IMAGES = 20


def verdict(curves: Sequence[Curve]) -> list[list[str]]:
    """Paragraphs of sentences: one for each set of rows that share their images and angles."""
    sets = comparable_sets(curves)
    if len(sets) == 1:
        return [_findings(curves)]
    paragraphs = [["The rows differ in their images or angles, so each set is judged on its own."]]
    for members, name in zip(sets, set_names(curves).values(), strict=True):
        first, *rest = _findings(members)
        paragraphs.append([f"Set {name}, on {_images(members[0].images)}: {first}", *rest])
    return paragraphs


def _findings(curves: Sequence[Curve]) -> list[str]:
    curves = [curve for curve in curves if not math.isnan(_mean(curve))]
    if not curves:
        return ["There is no score, because the images hold no objects that count."]
    if not any(point.scores[0] >= _VISIBLE for curve in curves for point in curve.points):
        subject = full_name(curves[0]) if len(curves) == 1 else "Every row"
        return [
            f"{subject} scores 0.0 mAP, so there is no loss to measure and nothing to rank.",
            "Check the class names and the input size.",
        ]
    plain = _plain_rows(curves)
    sentences = [_loss(curve) for curve in plain.values()]
    if len(curves) > 1:
        sentences += _ranking(curves, plain)
    first = curves[0]
    if first.is_upright_only:
        sentences.append("No other angle was run, so the loss to rotation is not measured.")
    elif not first.upright:
        sentences.append("Angle 0 was not run, so the loss to rotation is not measured.")
    elif first.is_random:
        sentences.append("Each bin of angles holds other photos, so bins compare only roughly.")
    if first.images < _FEW_IMAGES:
        sentences.append(f"With only {_images(first.images)}, the intervals are not reliable.")
    return sentences


def _plain_rows(curves: Sequence[Curve]) -> dict[str, Curve]:
    """For each model, the row that runs it as it is, or else its first."""
    rows: dict[str, Curve] = {}
    for curve in curves:
        first = rows.setdefault(curve.model, curve)
        if curve.method in PLAIN_METHODS and first.method not in PLAIN_METHODS:
            rows[curve.model] = curve
    return rows


def _loss(curve: Curve) -> str:
    """What one row loses to rotation, and where."""
    name, mean, where = full_name(curve), _mean(curve), where_measured(curve)
    upright, worst = curve.upright, curve.worst
    if upright and math.isnan(upright.scores[0]):
        upright = None
    scores = f"{name} scores {mean:.1f} mAP {where}"
    if not worst or len(curve.by_angle) < 2:
        return f"{scores}."
    lowest = f"{worst.scores[0]:.1f}"
    is_flat = not any(p.scores[0] - worst.scores[0] >= _VISIBLE for p in curve.by_angle)
    if curve.is_random:
        if is_flat:
            return f"{scores}, and {lowest} in every bin."
        bins = f"{lowest} in its worst bin, around {degrees(worst.angle)} ({_images(worst.images)})"
        if upright and upright is not worst:
            bins += f", against {upright.scores[0]:.1f} around upright ({_images(upright.images)})"
        return f"{scores}, and {bins}."
    if is_flat:
        outcome = ", so it loses nothing to rotation" if upright and mean >= _VISIBLE else ""
        return f"{name} scores {mean:.1f} mAP at each of {len(curve.points)} angles{outcome}."
    place = "upright" if worst is upright else f"at {degrees(worst.angle)}"
    at_worst = f"it is worst {place}, with {lowest}"
    if not upright:
        return f"{scores}; {at_worst}."
    start = float(upright.scores[0])
    change = f"{start:.1f} mAP upright to {mean:.1f} {where}"
    if _beats(upright, curve.mean) and start - mean >= _VISIBLE:
        share = 100 * (start - mean) / start
        loss = f"{share:.0f}%" if share >= 1 else "under 1%"
        return f"{name} falls from {change}, a loss of {loss}; {at_worst}."
    if _beats(curve.mean, upright) and mean - start >= _VISIBLE:
        return f"{name} rises from {change}; {at_worst}."
    return f"{name} goes from {change}, which is no clear change; {at_worst}."


def _ranking(curves: Sequence[Curve], plain: Mapping[str, Curve]) -> list[str]:
    """The best row, and the cheapest that the paired interval cannot tell from it."""
    labels = dict(zip(curves, labels_of(curves), strict=True))
    costs, unit = _costs(curves)
    # Of equal scores, the cheapest counts as the best.
    by_cost = sorted(curves, key=lambda curve: costs.get(curve, 0))
    best, second, *_ = sorted(by_cost, key=lambda curve: -round(_mean(curve), 6))
    rival = second if plain[best.model] is best else plain[best.model]
    kind = "method" if len(plain) == 1 else "row"
    lead, low, high = gain(best.mean, rival.mean)
    margin = "level with" if lead < _VISIBLE else f"{lead:.1f} above"
    reach = f"paired 95% interval {signed_cell(low)} to {signed_cell(high)}"
    first = (
        f"The best {kind} measured is {labels[best]}: {_mean(best):.1f} mAP, "
        f"{margin} {labels[rival]} ({reach})."
    )
    close = [curve for curve in by_cost if not _beats(best.mean, curve.mean)]
    others = [labels[curve] for curve in close if curve is not best]
    if not others:
        return [first, f"Every other {kind} is clearly worse."]
    if not costs:
        return [
            first,
            f"The paired interval cannot tell it from {_listed(others)}; without timings, "
            f"the cheapest is unknown.",
        ]
    cheapest = close[0]
    if costs[cheapest] == costs[best]:
        return [
            first,
            f"The paired interval cannot tell it from {_listed(others)}, but nothing that close "
            f"is cheaper.",
        ]
    cell = seconds_cell if unit == "s" else "{:.3g}".format
    unit = "pass" if (unit, costs[cheapest]) == ("passes", 1) else unit
    return [
        first,
        f"The cheapest that the paired interval cannot tell from it is {labels[cheapest]}: "
        f"{_mean(cheapest):.1f} mAP at {cell(costs[cheapest])} {unit} an image against "
        f"{cell(costs[best])}.",
    ]


def _costs(curves: Sequence[Curve]) -> tuple[dict[Curve, float], str]:
    """Each row's cost an image and its unit, or nothing if the rows have no common measure."""
    if all(curve.seconds > 0 for curve in curves):
        return {curve: curve.seconds for curve in curves}, "s"
    # A pass of one model is not a pass of another.
    if all(curve.passes > 0 and curve.model == curves[0].model for curve in curves):
        return {curve: curve.passes for curve in curves}, "passes"
    return {}, ""


def _beats(point: Point, other: Point) -> bool:
    """Whether the paired interval of the difference in mAP lies above 0."""
    difference, low, _ = gain(point, other)
    return min(difference, low) > _ROUNDING


def _mean(curve: Curve) -> float:
    return float(curve.mean.scores[0])


def _images(count: int) -> str:
    return "1 image" if count == 1 else f"{count:,} images"


def _listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} or {names[-1]}"
