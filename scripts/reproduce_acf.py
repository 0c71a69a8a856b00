"""Reproduce De Smedt and Goedeme's tables and figures on INRIA. Finished stages are skipped."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import cv2

from rotbench.acf import METHODS
from rotbench.acf.detector import AcfDetector
from rotbench.acf.model import AcfModel
from rotbench.acf.training import examples_of, train_acf
from rotbench.datasets import Dataset, load_dataset
from rotbench.report.tables import Row, as_text, write_csv
from rotbench.system.files import read_json, write_json, write_text
from rotbench.system.threads import thread_count
from scripts.acf_figures import (
    plot_by_angle,
    plot_orientation_response,
    plot_precision_recall,
    plot_time_split,
)
from scripts.acf_hog import hog_detector
from scripts.acf_measures import (
    BoundsSuppression,
    Outcome,
    View,
    detect_views,
    seconds_per_image,
    spread_views,
    time_split,
)

HOG = "OpenCV HOG"
SMART = METHODS[2:]
PAPER_AP50 = dict(zip(METHODS, (77.7, 74.9, 74.1, 70.1, 64.0, 55.6), strict=True))
PAPER_SPEED_UP = dict(zip(METHODS, (1.0, 8.12, 8.20, 9.98, 11.51, 12.18), strict=True))
TIMED_IMAGES, TIMED_SIZE = 10, (640, 480)
SEED = 0


@dataclass
class Run:
    out: Path
    test: Dataset

    def stage(self, name: str, measure: Callable[[], Any], *, redo: bool = False) -> Any:
        path = self.out / "stages" / f"{name}.json"
        if redo or not path.exists():
            write_json(path, measure())
        return read_json(path)

    def detections(self, name: str, detector: AcfDetector, views: list[View]) -> Any:
        file_name = f"{name}-{len(views)}".replace(" ", "-").replace(",", "")
        return self.stage(file_name, lambda: detect_views(detector, views, name))


def train(inria: Path, folder: Path) -> dict[str, float]:
    examples = examples_of(load_dataset(inria, "train"), "person")
    start = time.perf_counter()
    train_acf(examples, "person", seed=SEED).save(folder)
    return {"seconds": time.perf_counter() - start}


def single_orientations(run: Run, model: AcfModel) -> dict[str, list[Row]]:
    """Each model alone, on images at its own angle. Quarter turns repeat these nine."""
    rows, miss_rate = [], []
    for angle in range(0, 90, 10):
        views = [(sample, angle) for sample in run.test.samples]
        detector = AcfDetector(model, "multimodel", angles=(angle,))
        found = run.detections(f"angle {angle}", detector, views)
        rows.append({"angle": angle, "AP50": Outcome(run.test, views, found).ap50})
        if angle == 0:
            rate = Outcome(run.test, views, found, standard_aspect=True).log_average_miss_rate
            miss_rate.append({"model": "upright", "log-average miss rate": rate})
    angles, scores = ([row[column] for row in rows] for column in ("angle", "AP50"))
    plot_by_angle(run.out / "figure7-orientations", angles, scores, "AP50 of that angle's model")
    return {"miss-rate": miss_rate, "figure7-orientations": rows}


def accuracy(
    run: Run, detectors: Mapping[str, AcfDetector], counts: Mapping[str, int]
) -> dict[str, list[Row]]:
    """Slow detectors see only the first views, and the others are scored on those as well."""
    views = spread_views(run.test, max(counts.values()), SEED)
    sizes = sorted(set(counts.values()), reverse=True)
    outcomes: dict[str, dict[int, Outcome]] = {}
    for name, count in sorted(counts.items(), key=lambda item: -item[1]):
        found = run.detections(name, detectors[name], views[:count])
        outcomes[name] = {n: Outcome(run.test, views[:n], found) for n in sizes if n <= count}

    def table(names: list[str]) -> list[Row]:
        return [
            {"method": name}
            | {
                f"AP50, {n} views": outcomes[name][n].ap50 if n <= counts[name] else ""
                for n in sizes
            }
            | {"paper": PAPER_AP50.get(name, "")}
            for name in names
        ]

    for file_name, names in (
        ("figure13-strategies", METHODS[:3]),
        ("figure14-approximation", SMART),
    ):
        shared = min(counts[name] for name in names)
        plot_precision_recall(run.out / file_name, {name: outcomes[name][shared] for name in names})
    return {
        "table1-strategies": table([*METHODS[:3], HOG]),
        "table2-approximation": table(list(SMART)),
        "ablations": table([name for name in detectors if name not in (*METHODS, HOG)]),
    }


def speed(run: Run, detectors: Mapping[str, AcfDetector], *, redo: bool) -> dict[str, list[Row]]:
    def measure() -> dict[str, Any]:
        wide = [sample for sample in run.test.samples if sample.size[0] > sample.size[1]]
        chosen = wide[:: max(1, len(wide) // TIMED_IMAGES)][:TIMED_IMAGES]
        images = [cv2.resize(s.read(), TIMED_SIZE, interpolation=cv2.INTER_AREA) for s in chosen]
        return {
            "threads": thread_count(),
            "seconds": seconds_per_image({n: detectors[n] for n in (HOG, *METHODS)}, images),
            "splits": {name: time_split(detectors[name], images[::2]) for name in METHODS},
        }

    timing = run.stage("timing", measure, redo=redo)
    seconds = timing["seconds"]
    plot_time_split(run.out / "figure16-time-split", timing["splits"])
    rows = [
        {
            "method": name,
            f"ms on {timing['threads']} threads": 1000 * own,
            "frames a second": 1 / own,
            **{f"speed-up over {base}": seconds[base] / own for base in (HOG, *METHODS[:2])},
            "paper, over rotate": PAPER_SPEED_UP.get(name, ""),
        }
        for name, own in seconds.items()
    ]
    splits = [{"method": name} | split for name, split in timing["splits"].items()]
    return {"table3-speed": rows, "figure16-time-split": splits}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option(
    "--data",
    type=click.Path(exists=True, path_type=Path),
    required=True,
    help="The folder that holds inria/.",
)
@click.option("--out", type=click.Path(path_type=Path), default="runs/reproduce-acf")
@click.option("--views", type=click.IntRange(1), default=288, help="Rotated test images.")
@click.option("--rotate-views", type=click.IntRange(1), default=108, help="Those that rotate sees.")
@click.option("--hog-views", type=click.IntRange(1), default=12, help="Those that HOG sees.")
@click.option("--retime", is_flag=True, help="Measure the speeds again.")
def main(
    data: Path, out: Path, views: int, rotate_views: int, hog_views: int, retime: bool
) -> None:
    run = Run(out, load_dataset(data / "inria", "test"))
    training = run.stage("training", lambda: train(data / "inria", out / "model"))
    model = AcfModel.load(out / "model")
    plot_orientation_response(out / "figure10-response", model.orientation_response)
    tables = {"training": [{"models": "all 36", "minutes": training["seconds"] / 60}]}
    tables |= single_orientations(run, model)
    with hog_detector(model, out / "opencv4") as hog:
        detectors = {method: AcfDetector(model, method) for method in METHODS} | {
            "multimodel, NMS on bounds": BoundsSuppression(model, "multimodel"),
            "smart1, Haar map": AcfDetector(model, "smart1", haar=True),
            HOG: hog,
        }
        counts = dict.fromkeys(METHODS, views) | {"rotate": rotate_views, HOG: hog_views}
        # The ablations need no more views than the baseline gets.
        tables |= accuracy(run, detectors, dict.fromkeys(detectors, rotate_views) | counts)
        tables |= speed(run, detectors, redo=retime)
    for name, rows in tables.items():
        write_csv(out / f"{name}.csv", rows)
    text = "\n".join(f"## {name}\n\n{as_text(rows, left=1)}\n" for name, rows in tables.items())
    write_text(out / "tables.md", text)
    click.echo(text)


if __name__ == "__main__":
    main()
