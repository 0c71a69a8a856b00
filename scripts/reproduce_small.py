"""The paper's comparison at a scale that suits a CPU: light heads on INRIA Person."""

import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import click

from rotbench.datasets import Dataset, load_dataset
from rotbench.jobs.evaluate import evaluate
from rotbench.jobs.train import Arm, Training, train
from rotbench.metrics.curves import Point, gain, mean_point
from rotbench.report.run import Run
from rotbench.report.tables import Row, as_text
from rotbench.system.allocator import claim_process
from rotbench.system.files import read_json, write_json, write_text

DEFAULT = Training(
    "fcos:resnet18", boxes="corners", size=192, head_width=64, head_depth=2, head_strides=(16, 32)
)
# Each photo at one angle, and the plain maximum. The length was chosen for vanilla, on the
# held-out tenth of the training images.
PAPER = replace(DEFAULT, epochs=12, fixed_angles=True, pooling="max")
# Method and epochs. The longer vanilla takes about as long as ours16 with its features.
DEFAULT_ARMS = (("ours16", 48), ("vanilla", 48), ("vanilla", 144), ("ours16", 144))
# Each arm's name, method and augmentation.
ARMS = (
    ("vanilla", "vanilla", 1),
    ("da4", "vanilla", 4),
    ("da16", "vanilla", 16),
    ("ours4", "ours4", 1),
    ("ours8", "ours8", 1),
    ("ours16", "ours16", 1),
    ("ours5@45", "ours5@45", 1),
)
SEEDS = (0, 1, 2)
CURVE_IMAGES = 60


@dataclass(frozen=True)
class Study:
    training: Dataset
    test: Dataset
    out: Path

    def arm(self, name: str, method: str, augment: int = 1, seed: int = 0) -> Arm:
        return Arm(self.out / "models" / name, method, augment, "corners", seed)

    def pair(self, prefix: str, training: Training, pooled: str = "ours16") -> list[Arm]:
        arms = [self.arm(f"{prefix}-{method}", method) for method in ("vanilla", pooled)]
        train(self.training, training, arms)
        return arms

    def sweep(
        self,
        name: str,
        entries: list[tuple[Arm, str]],
        angles: str = "random",
        limit: int | None = None,
    ) -> Run:
        models = [(arm.out, methods) for arm, methods in entries]
        tta_boxes = "corners" if any("tta" in methods for _, methods in entries) else None
        return evaluate(
            self.test, models, angles=angles, limit=limit, out=self.out / name, tta_boxes=tta_boxes
        )

    def table(self, name: str, rows: list[Row]) -> None:
        write_text(self.out / f"{name}.md", as_text(rows, left=1) + "\n")
        print(f"\n{name}\n{as_text(rows, left=1)}")


def scored(label: str, point: Point, baseline: Point) -> Row:
    scores = dict(zip(("mAP", "AP50", "AP75"), point.scores.tolist(), strict=True))
    difference = "{:+.1f} ({:+.1f} to {:+.1f})".format(*gain(point, baseline))
    return {"arm": label, **scores, "gain (95% interval)": "" if point is baseline else difference}


def points_of(run: Run) -> dict[tuple[str, str], Point]:
    return {(curve.model, curve.method): curve.mean for curve in run.curves}


def table1(study: Study) -> None:
    arms = [study.arm(*arm) for arm in ARMS]
    repeats = [
        study.arm(f"{m}-seed{s}", m, seed=s) for m in ("vanilla", "ours16") for s in SEEDS[1:]
    ]
    train(study.training, PAPER, [*arms, *repeats])
    start = study.arm("upright", "vanilla")
    train(study.training, replace(PAPER, angles="0", pooling=None), [start])
    fine_tuning = Training(start.out, boxes="corners", epochs=6, fixed_angles=True, pooling="max")
    tuned = study.pair("tuned", fine_tuning)

    with_tta = {"vanilla": "vanilla,tta4", "ours16": "ours16,ours16+tta4"}
    entries = [(arm, with_tta.get(arm.method, arm.method)) for arm in [*arms, start, *tuned]]
    points = points_of(study.sweep("random", entries + [(arm, arm.method) for arm in repeats]))

    def rows(group: list[Arm], baseline: Point) -> list[Row]:
        names = {arm.out.name for arm in group}
        return [
            scored(model + " + tta4" * method.endswith("tta4"), point, baseline)
            for (model, method), point in points.items()
            if model in names
        ]

    study.table("table1", rows(arms, points["vanilla", "vanilla"]))
    study.table("fine-tuning", rows([start, *tuned], points["tuned-vanilla", "vanilla"]))
    by_seed = [
        [
            points[f"{method}-seed{seed}" if seed else method, method]
            for method in ("vanilla", "ours16")
        ]
        for seed in SEEDS
    ]
    by_seed.append([mean_point(column) for column in zip(*by_seed, strict=True)])
    labels = [*(f"ours16, seed {seed}" for seed in SEEDS), "ours16, mean"]
    study.table(
        "seeds",
        [
            scored(label, pooled, vanilla) | {"vanilla mAP": vanilla.scores[0]}
            for label, (vanilla, pooled) in zip(labels, by_seed, strict=True)
        ],
    )
    print(
        study.sweep(
            "curves", [(arm, arm.method) for arm in [start, *arms]], "0:360:30", CURVE_IMAGES
        )
    )


def defaults(study: Study) -> None:
    """Pooling against vanilla under the default recipe, at equal steps and at equal time."""
    timings = study.out / "cpu-seconds.json"
    seconds, arms = read_json(timings) if timings.exists() else {}, []
    for method, epochs in DEFAULT_ARMS:
        name = f"default-{method}-{epochs}"
        arms.append(study.arm(name, method))
        # A cache of its own, so that its time includes its features.
        with tempfile.TemporaryDirectory(dir=study.out) as cache:
            start = time.process_time()
            train(study.training, replace(DEFAULT, epochs=epochs, cache=cache), arms[-1:])
        seconds.setdefault(name, time.process_time() - start)
        write_json(timings, seconds)
    entries = [(arm, "vanilla,tta4" if arm.method == "vanilla" else arm.method) for arm in arms]
    points = points_of(study.sweep("default-random", entries))
    by_angle = study.sweep("default-curves", [(arm, arm.method) for arm in arms[:3]], "0:360:30")
    curves = {(curve.model, curve.method): curve for curve in by_angle.curves}
    longest, rows = points["default-vanilla-144", "vanilla"], []
    for (model, method), point in points.items():
        row = scored(model + " + tta4" * (method == "tta4"), point, longest)
        row |= {"CPU minutes": seconds[model] / 60, "upright": "", "mean": "", "upright (%)": ""}
        if curve := curves.get((model, method)):
            upright, mean = curve.upright.scores[0], curve.mean.scores[0]
            row |= {"upright": upright, "mean": mean, "upright (%)": 100 * upright / mean}
        rows.append(row)
    study.table("defaults", rows)


def vanilla_and_pooled(study: Study, name: str, pairs: list[list[Arm]]) -> None:
    points = points_of(study.sweep(name, [(arm, arm.method) for pair in pairs for arm in pair]))
    rows = []
    for pair in pairs:
        vanilla, pooled = (points[arm.out.name, arm.method] for arm in pair)
        rows.append(scored(pair[1].out.name, pooled, vanilla) | {"vanilla mAP": vanilla.scores[0]})
    study.table(name, rows)


def heads(study: Study) -> None:
    names = ("atss", "fsaf", "yolof")
    pairs = [study.pair(name, replace(PAPER, model=f"{name}:resnet18")) for name in names]
    vanilla_and_pooled(study, "heads", pairs)


def swin(study: Study) -> None:
    # Swin is several times as slow on a CPU, so it gets fewer views and no mirror images.
    setting = replace(PAPER, model="fcos:swin_t", mirror=False)
    vanilla_and_pooled(study, "swin", [study.pair("fcos-swin_t", setting, "ours4")])


PARTS = {"defaults": defaults, "table1": table1, "heads": heads, "swin": swin}


@click.command(help=__doc__)
@click.argument("part", type=click.Choice(list(PARTS)), default="defaults")
@click.option("--data", type=Path, required=True, help="The folder that holds inria.")
@click.option("--out", type=Path, default="runs/reproduce-small")
def main(part: str, data: Path, out: Path) -> None:
    claim_process()
    training, test = (load_dataset(data / "inria", split) for split in ("train", "test"))
    # As in the paper's toolbox, images with no objects do not train.
    training.samples = [sample for sample in training.samples if sample.instances]
    out.mkdir(parents=True, exist_ok=True)
    PARTS[part](Study(training, test, out))


if __name__ == "__main__":
    main()
