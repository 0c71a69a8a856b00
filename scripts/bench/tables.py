"""The benchmark's figures, as Markdown for docs/speed.md."""

from collections.abc import Sequence

from rotbench.report.tables import as_text
from scripts.bench.harness import Outcome


def number(value: float | None) -> str:
    """Three significant digits, with no exponent for large values."""
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _target(outcome: Outcome, target: float | None) -> str:
    if target is None:
        return ""
    case = outcome.case
    text = f"{'at most ' if case.at_most else ''}{target:g}{'x' if case.peer else ''}"
    if case.unmeasured:
        return text
    return f"{text}: {'holds' if outcome.reaches(target) else 'MISSED'}"


def summary(outcome: Outcome) -> dict[str, str]:
    """The row's figures beside its targets."""
    case = outcome.case
    row = {"Work": case.work, "Input": case.input, "Against": case.against}
    row |= dict.fromkeys(("Peer", "rotbench", "Ratio", "Cold"), "")
    unit = {"time": "s", "memory": "MB", "count": case.unit}[case.measure]
    for column, side in (("Peer", outcome.peer), ("rotbench", outcome.ours)):
        if side:
            row[column] = f"{number(outcome.figure(side))} {unit}".strip()
    if case.unmeasured:
        row["Ratio"] = f"unmeasured: {case.unmeasured}"
    elif case.peer:
        suffix = "x the peer's" if case.at_most else "x"
        row["Ratio"] = number(outcome.ratio()) + suffix
        if case.measure == "time":
            row["Cold"] = number(outcome.ratio(cold=True)) + suffix
    return row | {"Must reach": _target(outcome, case.must), "Aim": _target(outcome, case.aim)}


def _details(outcome: Outcome) -> dict[str, str]:
    case = outcome.case
    row = {"Work": case.work, "Input": case.input, "Against": case.against}
    columns = {"Set-up (s)": "set_up", "Cold (s)": "cold", "CPU (s)": "cpu", "Peak (MB)": "memory"}
    for column, field in columns.items():
        sides = [side for side in (outcome.peer, outcome.ours) if side]
        row[column] = " / ".join(number(round(getattr(side, field), 3)) for side in sides)
    row |= {"Command (s)": number(outcome.command), "Disagreement": ""}
    if outcome.disagreement is not None:
        verdict = "within" if outcome.agrees else "FAILS"
        row["Disagreement"] = f"{outcome.disagreement:.2g} {verdict} {case.tolerance:g}"
    return row


def as_markdown(outcomes: Sequence[Outcome]) -> str:
    """The rows that have a target, then the others, then what lies behind each ratio."""
    targets, others = [], []
    for outcome in outcomes:
        row = summary(outcome)
        if row["Must reach"] or row["Aim"]:
            targets.append(row)
        else:
            del row["Must reach"], row["Aim"]
            others.append(row)
    details = [_details(outcome) for outcome in outcomes if outcome.ours]
    tables = {"Targets": targets, "Other work": others, "Details, as peer / rotbench": details}
    return "\n".join(
        f"### {title}\n\n{as_text(rows, left=3)}\n" for title, rows in tables.items() if rows
    )
