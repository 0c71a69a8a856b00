"""What rows, angles and sets of angles are called, wherever people read them."""

from collections import Counter
from collections.abc import Sequence

from rotbench.geometry import signed
from rotbench.metrics.curves import Angle, Curve, comparable_sets

PLAIN_METHODS = ("vanilla", "given")
"""The methods that stand for a model as it is."""


def shown_angle(angle: Angle) -> float:
    """The same angle in degrees above -180 and up to 180: the range of every plot and table."""
    return 0.0 - round(signed(-float(angle)), 6)


def full_name(curve: Curve) -> str:
    """A row's name that can stand alone: its label, or its model and any method."""
    if curve.label:
        return curve.label
    if curve.method in (*PLAIN_METHODS, curve.model):
        return curve.model
    return f"{curve.model} with {curve.method}"


def labels_of(curves: Sequence[Curve]) -> list[str]:
    """A distinct name for each row, without the model's where they all share it."""
    has_one_model = len({curve.model for curve in curves}) == 1
    labels, uses = [], Counter[str]()
    for curve in curves:
        if has_one_model and not curve.label and curve.method != "given":
            label = curve.method
        else:
            label = full_name(curve)
        uses[label] += 1
        labels.append(label if uses[label] == 1 else f"{label} ({uses[label]})")
    return labels


def set_names(curves: Sequence[Curve]) -> dict[str, str]:
    """A number for each `setting`, or no name at all if the rows share one."""
    settings = [members[0].setting for members in comparable_sets(curves)]
    if len(settings) == 1:
        return {settings[0]: ""}
    return {setting: str(number) for number, setting in enumerate(settings, 1)}


def degrees(angle: Angle) -> str:
    """Such as `-45 degrees`."""
    return f"{shown_angle(angle):g} degrees"


def where_measured(curve: Curve) -> str:
    """What a row's mean is over, to follow a score: `upright`, `averaged over 24 angles`..."""
    if curve.is_random:
        return "at random angles"
    if curve.is_upright_only:
        return "upright"
    if len(curve.points) == 1:
        return f"at {degrees(curve.points[0].angle)}"
    return f"averaged over {len(curve.points)} angles"
