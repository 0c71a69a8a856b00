"""`report`: several runs in one set of tables and plots."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rotbench.errors import RotbenchError, some
from rotbench.report.names import labels_of
from rotbench.report.run import Run
from rotbench.system.files import fingerprint
from rotbench.system.output import output_folder

# Settings that leave two runs on the same photos and angles, but change what a difference means.
_CONDITIONS = {"canvas": "scores", "boxes": "scores", "device": "timings"}


def compare(
    folders: Sequence[Path | str],
    out: Path | str = "runs/report",
    *,
    names: Sequence[str] = (),
    overwrite: bool = False,
) -> Run:
    """Merge finished runs into one report. `names` has one name for each row, or for each run."""
    if not folders:
        raise RotbenchError("give at least one run to report on")
    runs = [Run.read(folder) for folder in folders]
    if names:
        _name_rows(runs, names)
    _tell_models_apart(runs)
    curves = [curve for run in runs for curve in run.curves]
    description = {
        "setting": "; ".join(dict.fromkeys(run.description.get("setting", "") for run in runs)),
        "scale_notes": _gathered(runs, "scale_notes"),
        "warnings": list(dict.fromkeys(_gathered(runs, "warnings") + _differences(runs))),
        "runs": [run.description for run in runs],
    }
    for example in runs[0].examples:
        # The first panel is the ground truth, and the rest are the first rows.
        for panel, label in zip(example["panels"][1:], labels_of(curves), strict=False):
            panel["label"] = label
    merged = Run(curves, description, runs[0].examples, runs[0].folder)
    identity = {
        "runs": fingerprint(description, merged.results, [curve.seconds for curve in curves]),
        "names": list(names),
    }
    sources = [Path(folder) for folder in folders]
    with output_folder(Path(out), "report", identity, sources, overwrite=overwrite) as output:
        merged.write(output.staging)
    merged.folder = Path(out)
    return merged


def _name_rows(runs: Sequence[Run], names: Sequence[str]) -> None:
    curves = [curve for run in runs for curve in run.curves]
    labels = [name.strip() for name in names]
    if len(labels) not in (len(curves), len(runs)):
        raise RotbenchError(
            f"--name: got {len(labels)}; give one for each of the {len(curves)} rows "
            f"({some(labels_of(curves), 10)}), or one for each run"
        )
    if not all(labels) or len(set(labels)) < len(labels):
        raise RotbenchError("--name: the names must differ, and none may be empty")
    if len(labels) != len(curves):
        run_names, labels = labels, []
        for run, name in zip(runs, run_names, strict=True):
            rows = labels_of(run.curves)
            labels += [name] if len(rows) == 1 else [f"{name}: {row}" for row in rows]
    for curve, label in zip(curves, labels, strict=True):
        curve.label = label


def _tell_models_apart(runs: Sequence[Run]) -> None:
    """Add its folder to the models of a run that has a row in common with another."""
    uses = Counter((curve.model, curve.method) for run in runs for curve in run.curves)
    for run in runs:
        if any(uses[curve.model, curve.method] > 1 for curve in run.curves):
            for curve in run.curves:
                curve.model += f" ({run.folder})"


def _gathered(runs: Sequence[Run], key: str) -> list[str]:
    return list(dict.fromkeys(line for run in runs for line in run.description.get(key, [])))


def _differences(runs: Sequence[Run]) -> list[str]:
    warnings = []
    for key, affected in _CONDITIONS.items():
        values = dict.fromkeys(str(run.description[key]) for run in runs if key in run.description)
        if len(values) > 1:
            warnings.append(
                f"These runs differ in --{key} ({', '.join(values)}), so their {affected} are "
                f"not like for like."
            )
    return warnings
