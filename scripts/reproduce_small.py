"""The paper's comparison at a scale that suits a CPU: light heads on INRIA Person."""

from dataclasses import dataclass, replace
from pathlib import Path

import click
from rotbench.training.plan import Arm

from rotbench.datasets import Dataset, load_dataset
from rotbench.evaluation.staging import Staging
from rotbench.geometry import AngleSet
from rotbench.jobs.evaluate import evaluate
from rotbench.jobs.train import Training, train
from rotbench.metrics.curves import Point, gain, mean_point
from rotbench.models import load_detector
from rotbench.models.heads import HeadShape
from rotbench.report.run import Run
from rotbench.report.tables import Row, as_text
from rotbench.system.allocator import claim_process
from rotbench.system.files import write_text
from rotbench.training.recipes import Recipe

ROTATED = Staging(AngleSet(), boxes="corners")
UPRIGHT = Staging(AngleSet.parse("0"), boxes="corners")
# Chosen for vanilla on the held-out tenth of the training images. Random angles alone, as in
# the paper.
SETTING = Training(
    "fcos:resnet18",
    ROTATED,
    Recipe(epochs=12, learning_rate=1e-3, level_copies=False),
    HeadShape(width=64, depth=2, strides=(16, 32)),
    size=192,
)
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
        models = [(load_detector(arm.out), methods) for arm, methods in entries]
        test = replace(self.test, samples=self.test.samples[:limit])
        return evaluate(test, models, angles=angles, out=self.out / name, tta_boxes="corners")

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
    train(study.training, SETTING, [*arms, *repeats])
    start = study.arm("upright", "vanilla")
    train(study.training, replace(SETTING, staging=UPRIGHT), [start])
    half = replace(SETTING.recipe, epochs=(SETTING.recipe.epochs or 0) // 2)
    tuned = study.pair("tuned", Training(str(start.out), ROTATED, half))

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


def vanilla_and_pooled(study: Study, name: str, pairs: list[list[Arm]]) -> None:
    points = points_of(study.sweep(name, [(arm, arm.method) for pair in pairs for arm in pair]))
    rows = []
    for pair in pairs:
        vanilla, pooled = (points[arm.out.name, arm.method] for arm in pair)
        rows.append(scored(pair[1].out.name, pooled, vanilla) | {"vanilla mAP": vanilla.scores[0]})
    study.table(name, rows)


def heads(study: Study) -> None:
    names = ("atss", "fsaf", "yolof")
    pairs = [study.pair(name, replace(SETTING, model=f"{name}:resnet18")) for name in names]
    vanilla_and_pooled(study, "heads", pairs)


def swin(study: Study) -> None:
    # Swin is several times as slow on a CPU, so it gets fewer views and no mirror images.
    setting = replace(SETTING, model="fcos:swin_t", recipe=replace(SETTING.recipe, mirror=False))
    vanilla_and_pooled(study, "swin", [study.pair("fcos-swin_t", setting, "ours4")])


PARTS = {"table1": table1, "heads": heads, "swin": swin}


@click.command(help=__doc__)
@click.argument("part", type=click.Choice(list(PARTS)), default="table1")
@click.option("--data", type=Path, required=True, help="The folder that holds inria.")
@click.option("--out", type=Path, default="runs/reproduce-small")
def main(part: str, data: Path, out: Path) -> None:
    claim_process()
    training, test = (load_dataset(data / "inria", split) for split in ("train", "test"))
    # As in the paper's toolbox, images with no objects do not train.
    training.samples = [sample for sample in training.samples if sample.instances]
    PARTS[part](Study(training, test, out))


if __name__ == "__main__":
    main()
