"""`occupancy`: the table and the plot."""

from pathlib import Path

from rotbench.datasets import Dataset
from rotbench.geometry import AngleSet
from rotbench.metrics.occupancy import RULES, Occupancy, measure_occupancy
from rotbench.report.plots import draw_occupancy
from rotbench.report.tables import angle_cell, write_csv
from rotbench.system.output import output_folder


def write_occupancy(dataset: Dataset, angles: AngleSet | str, out: Path) -> Occupancy:
    measured = measure_occupancy(dataset, angles)
    with output_folder(out, "occupancy", sources=dataset.inputs()) as output:
        for name, table in (("occupancy", measured.occupancy), ("iou", measured.iou)):
            rows = [
                {"angle": angle_cell(angle), "rule": rule, name: value}
                for angle, values in zip(measured.angles, table.tolist(), strict=True)
                for rule, value in zip(RULES, values, strict=True)
            ]
            write_csv(output.staging / f"{name}.csv", rows, digits=5)
        draw_occupancy(measured, output.staging / "occupancy")
    return measured
