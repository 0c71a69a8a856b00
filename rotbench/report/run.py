"""A finished run, and the folder that holds it."""

from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from rotbench.errors import RotbenchError
from rotbench.metrics.curves import Curve, Point
from rotbench.report import tables
from rotbench.system.files import read_json, write_json, write_text
from rotbench.system.output import is_unfinished

FORMAT_VERSION = 1
REPORT = "report.html"
_DESCRIPTION, _CURVES = "run.json", "curves.json"
_ARRAYS = ("scores", "class_scores", "draws")


@dataclass
class Run:
    """Curves, and how they were made. It prints as the summary table."""

    curves: list[Curve]
    description: dict[str, Any]
    examples: list[dict[str, Any]] = field(default_factory=list)
    folder: Path | None = None

    def __str__(self) -> str:
        return tables.as_text(tables.readable_summary(self.curves))

    @property
    def results(self) -> list[tables.Row]:
        """The rows of `results.csv`."""
        return tables.results(self.curves)

    @property
    def summary(self) -> list[tables.Row]:
        """The rows of `summary.csv`."""
        return tables.summary(self.curves)

    def write(self, folder: Path) -> None:
        """Write the tables, plots and page. The examples' pictures must be in `folder` already."""
        tables.write_csv(folder / "results.csv", self.results)
        tables.write_csv(folder / "summary.csv", self.summary)
        tables.write_csv(folder / "per_class.csv", tables.per_class(self.curves))
        write_json(folder / _DESCRIPTION, {"format": FORMAT_VERSION, **self.description}, indent=2)
        curves = [vars(c) | {"points": list(map(_plain, c.points))} for c in self.curves]
        write_json(folder / _CURVES, {"curves": curves, "examples": self.examples})
        self._write_page(folder)

    def _write_page(self, folder: Path) -> None:
        import jinja2

        from rotbench.report.plots import draw_all

        def embedded(name: str) -> str:
            kind = "png" if name.endswith(".png") else "jpeg"
            return f"data:image/{kind};base64,{b64encode((folder / name).read_bytes()).decode()}"

        loader = jinja2.PackageLoader("rotbench.report", "")
        page = jinja2.Environment(loader=loader, autoescape=True).get_template(REPORT)
        text = page.render(
            run=self.description,
            models=list(dict.fromkeys(curve.model for curve in self.curves)),
            summary=tables.readable_summary(self.curves),
            results=self.results,
            figures=draw_all(self.curves, folder / "plots"),
            examples=self.examples,
            embedded=embedded,
            cell=tables.cell,
        )
        write_text(folder / REPORT, text)

    @classmethod
    def read(cls, folder: Path | str) -> Self:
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
