"""The self-contained HTML page of a run."""

from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from rotbench.metrics.curves import Curve, comparable_sets
from rotbench.report import plots, tables
from rotbench.report.names import shown_angle
from rotbench.report.verdict import verdict


def render_page(
    curves: Sequence[Curve],
    description: dict[str, Any],
    examples: Sequence[dict[str, Any]],
    folder: Path,
) -> str:
    """Draw the figures in `folder`, which holds the examples' pictures, and return the page."""

    def embedded(name: str) -> str:
        kind = "png" if name.endswith(".png") else "jpeg"
        return f"data:image/{kind};base64,{b64encode((folder / name).read_bytes()).decode()}"

    loader = jinja2.PackageLoader("rotbench.report", "")
    page = jinja2.Environment(loader=loader, autoescape=True).get_template("report.html")
    return page.render(
        run=description,
        models=list(dict.fromkeys(curve.model for curve in curves)),
        verdict=verdict(curves),
        summary=tables.readable_summary(curves),
        results=tables.readable_results(curves),
        figures=plots.draw_all(curves, folder / "plots"),
        examples=examples,
        has_sets=len(comparable_sets(curves)) > 1,
        has_bins=any(curve.is_random and curve.by_angle for curve in curves),
        scene_notes=tables.scene_notes(curves),
        kept_note=tables.KEPT_NOTE,
        name_columns=tables.NAME_COLUMNS,
        embedded=embedded,
        cell=tables.cell,
        shown_angle=shown_angle,
    )
