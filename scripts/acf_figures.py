"""The paper's figures, from the reproduction's measurements."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rotbench.acf import ANGLES
from rotbench.report.style import figure, look
from scripts.acf_measures import STAGES, Outcome


def plot_precision_recall(path: Path, outcomes: Mapping[str, Outcome]) -> None:
    with figure(path, 4.8, 3.6) as canvas:
        axes = canvas.subplots()
        for index, (name, outcome) in enumerate(outcomes.items()):
            style = look(index) | {"marker": "", "label": f"{name} ({outcome.ap50:.1f})"}
            axes.plot(outcome.recall, outcome.precision, **style)
        axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.01))
        axes.legend(title="AP50", loc="lower left")


def plot_by_angle(path: Path, angles: list[int], values: list[float], label: str) -> None:
    with figure(path, 4.8, 2.8) as canvas:
        axes = canvas.subplots()
        axes.plot(angles, values, **look(1))
        axes.set(xlabel="Angle (degrees)", ylabel=label, ylim=(0, 1.1 * max(values)))
        axes.set_xticks(angles[:: len(angles) // 9])


def plot_orientation_response(path: Path, response: np.ndarray) -> None:
    plot_by_angle(path, list(ANGLES), (100 * response).tolist(), "Share of the gradient (%)")


def plot_time_split(path: Path, splits: Mapping[str, Mapping[str, float]]) -> None:
    with figure(path, 6.4, 3) as canvas:
        axes, left = canvas.subplots(), np.zeros(len(splits))
        for index, stage in enumerate(STAGES.values()):
            shares = [split[stage] for split in splits.values()]
            axes.barh(list(splits), shares, left=left, label=stage, color=look(index)["color"])
            left += shares
        axes.set(xlabel="Share of the time (%)", xlim=(0, 100))
        axes.invert_yaxis()
        canvas.legend(loc="outside lower center", ncols=len(STAGES))
