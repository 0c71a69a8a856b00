"""Run one table or figure of the feature-pooling paper, as paper.yaml describes it."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import yaml

from rotbench import cli
from rotbench.datasets import Dataset, load_dataset
from rotbench.jobs.evaluate import evaluate
from rotbench.jobs.occupancy import write_occupancy
from rotbench.jobs.settings import OccupancySettings
from rotbench.metrics.ap import METRICS
from rotbench.models import load_detector
from rotbench.report.tables import as_text
from rotbench.system.files import write_text
from rotbench.system.processes import is_leader
from scripts.drift import write_drift

PAPER = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())
Row = dict[str, Any]


@dataclass(frozen=True)
class Runner:
    scale: dict[str, Any]
    sources: dict[str, Path | None]
    out: Path
    done: set[str] = field(default_factory=set)

    def rows(self, target: dict[str, Any]) -> list[Row]:
        rows = []
        for index, model in enumerate(target.get("each", [PAPER["defaults"]["model"]])):
            for given in target["rows"]:
                row = PAPER["defaults"] | {"model": model, "paper": ""} | given
                if "each" in target:
                    figures = dict(enumerate(row["paper"]))
                    row |= {"label": f"{model} {row['label']}", "paper": figures.get(index, "")}
                rows.append(row)
        return rows

    def can_run(self, row: Row) -> bool:
        backbone = row["model"].partition(":")[2]
        has_inputs = self.sources[row["data"]] and backbone in self.scale.get(
            "backbones", [backbone]
        )
        return bool(has_inputs) and not row.get("quoted")

    def train(self, start: str, data: str, options: str, name: str) -> str:
        """`rotbench train` itself skips what an earlier run has finished."""
        out = str(self.out / "models" / re.sub(r"[^\w@]+", "-", name).strip("-"))
        if out in self.done:
            return out
        self.done.add(out)
        split, boxes = PAPER["data"][data]["train"], PAPER["data"][data]["boxes"]
        common = f"--split {split} --boxes {boxes} --resize-canvas"
        if "--augment" in options:
            common += " --augment-boxes corners"
        common += "".join(
            f" --{key} {self.scale[key]}" for key in ("limit", "size") if key in self.scale
        )
        words = f"{common} {self.scale['train']} {options}".split()
        if status := cli.main(
            ["train", str(self.sources[data]), "--model", start, "--out", out, *words]
        ):
            raise SystemExit(status)
        return out

    def upright(self, model: str) -> str:
        options = f"--method vanilla --angles 0 --train-backbone {self.scale['new_head']}"
        return self.scale["pretrained"].get(model) or self.train(model, "coco", options, model)

    def trained(self, model: str, data: str, method: str, options: str | None) -> str:
        if options is None:
            return self.upright(model)
        name = f"{model} {data} {method} {options}"
        return self.train(self.upright(model), data, f"--method {method} {options}", name)

    def test_set(self, data: str) -> Dataset:
        source = self.sources[data]
        assert source
        split = PAPER["data"][data][self.scale["scored_on"]]
        return load_dataset(source, split, limit=self.scale.get("limit"))

    def run(self, name: str) -> str:
        target = PAPER["targets"][name]
        rows, sweeps = self.rows(target), defaultdict(list)
        for row in filter(self.can_run, rows):
            row["folder"] = self.trained(row["model"], row["data"], row["method"], row["train"])
            # One sweep for each model, so that only one model's heads are in memory.
            sweeps[row["model"], row["data"], row["angles"]].append(row)
        for (model, data, angles), members in sweeps.items():
            self.score(
                members,
                data,
                angles,
                self.out / name / re.sub(r"\W+", "-", f"{model} {data} {angles}"),
            )
        if target.get("measure") == "occupancy" and is_leader():
            write_occupancy(
                self.test_set("coco"), OccupancySettings(out=self.out / name / "occupancy")
            )
        if target.get("measure") == "drift" and is_leader():
            detectors = {row["model"]: load_detector(row["folder"]) for row in rows}
            write_drift(detectors, self.test_set("coco"), self.out / name / "drift")
        metrics = target.get("metrics", ["mAP"])
        table = [
            {"row": row["label"]}
            | {metric: row.get(metric, "") for metric in metrics}
            | {"paper": row["paper"]}
            for row in rows
        ]
        return f"{name}: {target['title']}\n\n{as_text(table, left=1)}\n"

    def score(self, rows: list[Row], data: str, angles: str, out: Path) -> None:
        entries = []
        for row in rows:
            detector = load_detector(row["folder"])
            detector.name = row["label"]
            entries.append((detector, row.get("test", row["method"])))
        options = {"boxes": PAPER["data"][data]["boxes"]}
        if any("tta" in methods for _, methods in entries):
            options["tta_boxes"] = "corners"
        run = evaluate(
            self.test_set(data), entries, angles=angles, out=out, resize_canvas=True, **options
        )
        for row, curve in zip(rows, run.curves, strict=True):
            row.update(zip(METRICS, curve.mean.scores.tolist(), strict=True))


@click.command(help=__doc__)
@click.argument("targets", nargs=-1, required=True, type=click.Choice(list(PAPER["targets"])))
@click.option("--data", type=Path, default="data", help="Holds coco and VOCdevkit.")
@click.option("--fruit", type=Path, help="Synthetic Fruit, for Table 2.")
@click.option("--scale", type=click.Choice(list(PAPER["scales"])), default="full")
@click.option("--out", type=Path, default="runs/paper")
def main(targets: tuple[str, ...], data: Path, fruit: Path | None, scale: str, out: Path) -> None:
    sources = {name: own["source"] and data / own["source"] for name, own in PAPER["data"].items()}
    runner = Runner(PAPER["scales"][scale], sources | {"fruit": fruit}, out / scale)
    for name in targets:
        text = runner.run(name)
        if is_leader():
            write_text(runner.out / name / "table.md", text)
            print(f"{text}\nPlots and reports: {runner.out / name}")


if __name__ == "__main__":
    main()
