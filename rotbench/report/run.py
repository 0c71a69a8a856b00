"""A finished run, and the folder that holds it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from rotbench.errors import RotbenchError, printable
from rotbench.metrics.curves import Curve, Point
from rotbench.report import tables
from rotbench.report.examples import gather_examples
from rotbench.report.latex import latex_summary
from rotbench.report.verdict import verdict
from rotbench.system.files import read_json, write_json, write_text
from rotbench.system.output import is_unfinished

FORMAT_VERSION = 1
REPORT = "report.html"
_DESCRIPTION, _CURVES = "run.json", "curves.json"
_ARRAYS = ("scores", "class_scores", "draws")


@dataclass
class Run:
    """Curves, and how they were made. It prints as its verdict and the summary table."""

    curves: list[Curve]
    description: dict[str, Any]
    examples: list[dict[str, Any]] = field(default_factory=list)
    folder: Path | None = None
    """Where its files are, or None for a run that is only in memory."""

    def __str__(self) -> str:
        rows = tables.readable_summary(self.curves)
        notes = [*self.description.get("scale_notes", []), *tables.scene_notes(self.curves)]
        if "kept" in rows[0]:
            notes.append(tables.KEPT_NOTE)
        table = tables.as_text(rows, left=tables.name_columns(rows))
        return "\n\n".join(filter(None, [self.verdict, table, "\n".join(map(printable, notes))]))

    @property
    def verdict(self) -> str:
        """What rotation costs, which row is best and which is cheapest, a sentence a line."""
        paragraphs = ("\n".join(map(printable, sentences)) for sentences in verdict(self.curves))
        return "\n\n".join(paragraphs)

    @property
    def results(self) -> list[tables.Row]:
        """The rows of `results.csv`."""
        return tables.results(self.curves)

    @property
    def summary(self) -> list[tables.Row]:
        """The rows of `summary.csv`."""
        return tables.summary(self.curves)

    @property
    def latex(self) -> str:
        """The summary as a booktabs `tabular`: the text of `summary.tex`."""
        return latex_summary(self.curves)

    def write(self, folder: Path | str) -> None:
        """Write the tables, plots and page. Example pictures come from `folder` or its own."""
        from rotbench.report.page import render_page

        folder = Path(folder)
        examples = gather_examples(self.examples, self.folder, folder)
        tables.write_csv(folder / "results.csv", self.results)
        tables.write_csv(folder / "summary.csv", self.summary)
        tables.write_csv(folder / "per_class.csv", tables.per_class(self.curves))
        write_text(folder / "summary.tex", self.latex)
        write_json(folder / _DESCRIPTION, {"format": FORMAT_VERSION, **self.description}, indent=2)
        curves = [vars(c) | {"points": list(map(_plain, c.points))} for c in self.curves]
        write_json(folder / _CURVES, {"curves": curves, "examples": examples})
        write_text(folder / REPORT, render_page(self.curves, self.description, examples, folder))

    @classmethod
    def read(cls, folder: Path | str) -> Self:
        """The run that `eval`, `score --out` or `report` left in this folder."""
        folder = Path(folder)
        if is_unfinished(folder) or not (folder / _CURVES).is_file():
            raise RotbenchError(f"{folder}: holds no finished run of `eval` or `score --out`")
        description, stored = read_json(folder / _DESCRIPTION), read_json(folder / _CURVES)
        try:
            if description.pop("format") != FORMAT_VERSION:
                raise RotbenchError(f"{folder}: not format {FORMAT_VERSION}; upgrade rotbench")
            curves = [
                Curve(**c | {"points": list(map(_point, c["points"]))}) for c in stored["curves"]
            ]
            return cls(curves, description, stored["examples"], folder)
        except (KeyError, TypeError, AttributeError) as error:
            raise RotbenchError(f"{folder}: its run is damaged ({error})") from None


def _plain(point: Point) -> dict[str, Any]:
    arrays = {name: getattr(point, name).tolist() for name in _ARRAYS}
    return vars(point) | arrays | {"draws": point.draws.round(3).tolist()}


def _point(plain: dict[str, Any]) -> Point:
    arrays = (np.array(plain[name], float) for name in _ARRAYS)
    return Point(plain["angle"], plain["images"], *arrays)
