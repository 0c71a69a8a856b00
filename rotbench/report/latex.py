"""The summary as a LaTeX table."""

import re
from collections.abc import Sequence

from rotbench.errors import printable
from rotbench.metrics.curves import Curve, comparable_sets
from rotbench.report.tables import KEPT_NOTE, NAME_COLUMNS, Row, name_columns, readable_summary

_ESCAPES = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    # A row that starts with [ or * would be read as part of the line break before it.
    | {letter: f"{{{letter}}}" for letter in "[]*`"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def escape(text: str) -> str:
    """Text that LaTeX prints as it stands."""
    # Two hyphens would join into a dash.
    return re.sub(r"-(?=-)", "-{}", printable(text).translate(_ESCAPES))


def latex_summary(curves: Sequence[Curve]) -> str:
    """A booktabs `tabular`, with a block for each comparable set and its best mean in bold."""
    # Without the timings, the same run gives the same file.
    left_out = {"s/image"}
    if len(curves) > 1 and len({curve.model for curve in curves}) == 1:
        left_out.add("model")
    rows = [{k: row[k] for k in row if k not in left_out} for row in readable_summary(curves)]
    row_of = dict(zip(curves, rows, strict=True))
    left = name_columns(rows)
    headings = [key[0].upper() + key[1:] for key in rows[0]]
    lines = [r"% Needs \usepackage{booktabs}. Scores are mAP in percent."]
    if "kept" in rows[0]:
        lines.append(f"% {KEPT_NOTE}")
    lines += [
        rf"\begin{{tabular}}{{@{{}}{'l' * left}{'r' * (len(headings) - left)}@{{}}}}",
        r"\toprule",
        " & ".join(map(escape, headings)) + r" \\",
    ]
    for members in comparable_sets(curves):
        means = [round(float(curve.mean.scores[0]), 1) for curve in members]
        lines.append(r"\midrule")
        for curve, mean in zip(members, means, strict=True):
            lines.append(_line(row_of[curve], is_best=min(means) < mean == max(means)))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _line(row: Row, is_best: bool) -> str:
    cells = []
    for key, value in row.items():
        text = escape(value)
        if key not in NAME_COLUMNS:
            text = re.sub(r"[+-]", r"$\g<0>$", text)
        if key == "worst" and text:
            text += r"$^\circ$"
        if is_best and key.endswith("mAP"):
            text = rf"\textbf{{{text}}}"
        cells.append(text or "--")
    return " & ".join(cells) + r" \\"
