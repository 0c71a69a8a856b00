"""One look for every figure."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from rotbench.system.files import write_bytes

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333")
_MARKERS, _DASHES = "osD^vP", ("-", "--", ":", "-.")
_ROW_INCHES = 0.2
_SETTINGS = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
    "text.parse_math": False,
}


def look(index: int) -> dict[str, Any]:
    """The colour, marker and dashes of the series with this index."""
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)],
    }


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """A figure, in inches, that is saved as `path` in PNG and PDF when the block ends."""
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        canvas = Figure((width, height), layout="constrained")
        yield canvas
        for suffix, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
            content = io.BytesIO()
            canvas.savefig(content, format=suffix, dpi=180, metadata=metadata)
            write_bytes(path.with_name(f"{path.name}.{suffix}"), content.getvalue())
            # Laying out takes as long as drawing, and the second format needs no new layout.
            canvas.set_layout_engine("none")


def legend_below(canvas: Figure, handles: list[Any], labels: list[str]) -> None:
    per_row = max(1, int(canvas.get_figwidth() * 13 / (max(map(len, labels)) + 8)))
    # The figure has room for one row, and grows by the others.
    canvas.set_figheight(canvas.get_figheight() + _ROW_INCHES * ((len(labels) - 1) // per_row))
    canvas.legend(handles, labels, loc="outside lower center", ncols=min(len(labels), per_row))
