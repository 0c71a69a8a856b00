"""`occupancy`: the table and the plot."""

from pathlib import Path

from rotbench.datasets import Dataset
from rotbench.geometry import AngleSet
from rotbench.jobs.settings import OccupancySettings
from rotbench.jobs.sources import log_notes, open_source
from rotbench.metrics.occupancy import RULES, Occupancy, measure_occupancy
from rotbench.report.plots import draw_occupancy
from rotbench.report.tables import angle_cell, write_csv
from rotbench.system.output import is_finished, output_folder


def write_occupancy(dataset: Dataset | Path | str, settings: OccupancySettings) -> Occupancy:
    """Measure occupancy, and write its tables and plot."""
    angles, out, overwrite = AngleSet.parse(settings.angles), settings.out, settings.overwrite
    dataset = open_source(dataset, settings)
    measured = measure_occupancy(dataset, angles)
    log_notes(dataset)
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
