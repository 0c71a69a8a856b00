"""One look for every figure."""

import io
import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from rotbench.errors import printable
from rotbench.system.files import write_bytes

COLUMN_INCHES, PAGE_INCHES = 3.25, 6.75
"""The widths of one column and of both, in a two-column paper."""

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333")
_MARKERS, _DASHES = "osD^vP", ("-", "--", ":", "-.")
_ROW_INCHES = 0.16
_LONGEST_LABEL = 44
# Matplotlib has one set of settings and of fonts for the whole process.
_DRAWING = threading.RLock()
_SETTINGS = {
    # It matches a paper's Times, and embeds in a PDF far faster than DejaVu, which fills its gaps.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.linewidth": 0.6,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 2.8,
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
    """A figure, in inches, that is saved as `path` in PNG and PDF when the block ends.

    It looks the same whatever the host's matplotlib settings are, and they are put back after.
    """
    defaults = {k: v for k, v in matplotlib.rcParamsDefault.items() if k != "backend"}
    with _DRAWING, matplotlib.rc_context(defaults | _SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        layout = ConstrainedLayoutEngine()
        canvas = Figure((width, height), dpi=240, layout=layout)
        yield canvas
        # Laid out once, here: with an engine in place, every save would draw the figure twice.
        layout.execute(canvas)
        canvas.set_layout_engine(None)
        for suffix, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
            content = io.BytesIO()
            canvas.savefig(content, format=suffix, metadata=metadata)
            write_bytes(path.with_name(f"{path.name}.{suffix}"), content.getvalue())


def shortened(text: str, length: int) -> str:
    """One line of at most `length` letters. The middle goes, since names differ at their ends."""
    text = printable(text)
    if len(text) <= length:
        return text
    return f"{text[: length // 2 - 1]}…{text[-(length // 2) :]}"


def legend_below(canvas: Figure, handles: list[Any], labels: list[str]) -> None:
    """A legend under the figure, which grows to hold it."""
    labels = [shortened(label, _LONGEST_LABEL) for label in labels]
    # In points: a handle with its gaps, and about half the font's size for each letter.
    most = max(1, int(72 * canvas.get_figwidth() / (30 + 4 * max(map(len, labels)))))
    rows = math.ceil(len(labels) / most)
    # The figure has room for one row, and grows by the others.
    canvas.set_figheight(canvas.get_figheight() + _ROW_INCHES * (rows - 1))
    # Matplotlib may take a label that starts with an underscore for one to leave out.
    labels = [f" {label}" if label.startswith("_") else label for label in labels]
    canvas.legend(handles, labels, loc="outside lower center", ncols=math.ceil(len(labels) / rows))
