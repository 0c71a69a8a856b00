"""`occupancy`: the table and the plot."""

from collections.abc import Iterable
from pathlib import Path

from rotbench.datasets import Dataset, arguments
from rotbench.datasets.load import as_dataset
from rotbench.geometry import AngleSet
from rotbench.metrics.occupancy import RULES, Occupancy, measure_occupancy
from rotbench.report.plots import draw_occupancy
from rotbench.report.tables import angle_cell, write_csv
from rotbench.system.output import is_finished, output_folder


def write_occupancy(
    dataset: Dataset | Path | str,
    angles: AngleSet | str | Iterable[float],
    out: Path | str,
    *,
    overwrite: bool = False,
) -> Occupancy:
    """Measure occupancy at these angles, in degrees, and write its tables and plot to `out`."""
    dataset, angles, out = as_dataset(dataset), AngleSet.parse(angles), arguments.path(out, "out")
    measured = measure_occupancy(dataset, angles)
    identity = {"labels": dataset.annotation_hash(), "angles": angles.fixed}
    if is_finished(out, identity):
        return measured
    with output_folder(out, "occupancy", identity, dataset.inputs(), overwrite=overwrite) as output:
        for name, table in (("occupancy", measured.occupancy), ("iou", measured.iou)):
            rows = [
                {"angle": angle_cell(angle), "rule": rule, name: value}
                for angle, values in zip(measured.angles, table.tolist(), strict=True)
                for rule, value in zip(RULES, values, strict=True)
            ]
            write_csv(output.staging / f"{name}.csv", rows, digits=5)
        draw_occupancy(measured, output.staging / "occupancy")
    return measured
