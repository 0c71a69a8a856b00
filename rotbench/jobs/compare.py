"""`report`: several runs in one set of tables and plots."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rotbench.report.run import Run
from rotbench.system.files import write_bytes
from rotbench.system.output import output_folder


def compare(folders: Sequence[Path | str], out: Path | str = "runs/report") -> Run:
    runs = [Run.read(folder) for folder in folders]
    uses = Counter((curve.model, curve.method) for run in runs for curve in run.curves)
    for run, folder in zip(runs, folders, strict=True):
        if any(uses[curve.model, curve.method] > 1 for curve in run.curves):
            for curve in run.curves:
                curve.model += f" ({folder})"
    curves = [curve for run in runs for curve in run.curves]
    warnings = [warning for run in runs for warning in run.description.get("warnings", [])]
    if len({curve.setting for curve in curves}) > 1:
        warnings.append("These runs differ in their images or angles, so not every gain is shown.")
    description = {
        "setting": "; ".join(dict.fromkeys(run.description["setting"] for run in runs)),
        "warnings": list(dict.fromkeys(warnings)),
        "runs": [run.description for run in runs],
    }
    merged = Run(curves, description, runs[0].examples, Path(out))
    with output_folder(Path(out), "report", sources=map(Path, folders)) as output:
        for panel in (panel for example in merged.examples for panel in example["panels"]):
            # By its name alone: a run from somebody else must not point at other files.
            panel["file"] = f"examples/{Path(panel['file']).name}"
            write_bytes(
                output.staging / panel["file"], Path(folders[0], panel["file"]).read_bytes()
            )
        merged.write(output.staging)
    return merged
