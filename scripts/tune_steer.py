"""Search for steer's constants on training images, with every view's detections kept on disk."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import click
import numpy as np

from rotbench.datasets import Dataset, Sample, load_dataset
from rotbench.datasets.names import match_classes
from rotbench.datasets.records import Notes
from rotbench.datasets.rotated import rotate_sample
from rotbench.detections import Detections
from rotbench.detector import Detector
from rotbench.geometry import Rotation, random_angle
from rotbench.methods.scaled_image import ScaledImage
from rotbench.methods.steer import fusion, orientation, planning
from rotbench.methods.steer.probe import Probe
from rotbench.methods.view_cache import ViewCache
from rotbench.methods.views import Views
from rotbench.metrics.ap import Evaluation
from rotbench.models import load_detector
from rotbench.system.allocator import claim_process
from rotbench.system.processes import progress
from rotbench.training.probe_fit import fit
from scripts.fit_probe import training_examples, training_photos

SIZE = 512
# Source, split, images, and angle seeds. DETR has seen COCO's training images, so VOC weighs in.
SOURCES = (("VOCdevkit", "trainval", 61, (10, 11)), ("coco", "train", 60, (10,)))
CANDIDATES = {
    "pull": (0.4, 0.55, 0.7, 0.85, 1.0),
    "support": (0.0, 0.15, 0.3, 0.5, 0.7),
    "unseen": (0.0, 0.25, 0.5, 0.75),
    "agreement_iou": (0.3, 0.4, 0.5, 0.6),
    "agreement_power": (2.0, 4.0, 8.0),
    "level_within": (3.0, 6.0, 10.0, 15.0),
    "least_quarter_share": (0.02, 0.05, 0.1, 0.2),
    "doubt_power": (0.0, 0.05, 0.2, 0.5),
    "least_confidence": (0.3, 0.5, 0.7),
}
# Smaller gains, on so few images, are noise.
LEAST_GAIN = 0.15


@cache
def detector() -> Detector:
    return load_detector("facebook/detr-resnet-50")


@dataclass
class Case:
    """One training photo at one angle. What is computed for it goes into `folder`."""

    source: Sample
    angle: float
    names: dict[str, str]
    probe: Probe
    folder: Path

    def __post_init__(self) -> None:
        self.rotation = Rotation.of(self.angle, self.source.size)
        self.truth = rotate_sample(self.source, self.rotation, "auto", Notes())
        self.probabilities = self.probe.probabilities(
            self._kept("scene", self._describe)["features"]
        )
        self.detect_at = cache(self._detect_at)

    def _kept(self, name: str, compute) -> dict[str, np.ndarray]:
        path = self.folder / f"{self.source.id}-{self.angle}-{name}.npz"
        if not path.exists():
            image = ScaledImage(
                self.rotation.image(self.source.read()), SIZE / max(self.source.size)
            )
            np.savez(path, **compute(image))
        return dict(np.load(path))

    def _describe(self, image: ScaledImage) -> dict[str, np.ndarray]:
        return {
            "features": orientation.describe(orientation.scene_square(image.pixels, image.outline))
        }

    def _detect_at(self, turn: float) -> Detections:
        def detect(image: ScaledImage) -> dict[str, np.ndarray]:
            found = Views(ViewCache(image), detector()).detect_at(turn, "ellipse")
            return {"xyxy": found.xyxy, "scores": found.scores, "class_names": found.class_names}

        return Detections(**self._kept(f"{turn:g}", detect))

    def run(self, constants: planning.Constants) -> tuple[Detections, int]:
        plan = planning.choose_views(self.probabilities, constants)
        found = fusion.combine(plan, self.detect_at, constants).best(100)
        names = [self.names.get(name, "") for name in found.class_names.tolist()]
        passes = len(plan.quarters) + (plan.upright is not None)
        return Detections(found.xyxy, found.scores, names), passes


def load_cases(data: Path, work: Path) -> list[tuple[Dataset, list[Case]]]:
    datasets = [load_dataset(data / name, split, limit=limit) for name, split, limit, _ in SOURCES]
    # The probe must not have seen these photos, or it would look surer than it is.
    used = {sample.path for dataset in datasets for sample in dataset.samples}
    is_unused = np.array([path not in used for path, _ in training_photos(data)])
    if not (work / "held-out.probe").exists():
        examples = training_examples(data, work)
        fit(examples[is_unused[examples.photos]]).save(work / "held-out.probe")
    probe, groups = Probe.load(work / "held-out.probe"), []
    for dataset, (*_, seeds) in zip(datasets, SOURCES, strict=True):
        names = match_classes(detector().classes or (), dataset.names)
        pairs = [
            (sample, random_angle(seed, sample.id)) for seed in seeds for sample in dataset.samples
        ]
        cases = [Case(*pair, names, probe, work) for pair in progress(pairs, len(pairs), "probe")]
        groups.append(
            (replace(dataset, samples=[case.truth for case in cases], protocol="coco"), cases)
        )
    return groups


def measure(groups: list[tuple[Dataset, list[Case]]], constants: planning.Constants) -> list[float]:
    """mAP on each source, and then the mean number of passes."""
    scores, passes = [], []
    for truth, cases in groups:
        found, counts = zip(*(case.run(constants) for case in cases), strict=True)
        scores.append(Evaluation(truth, found).match().metrics()["mAP"])
        passes += counts
    return [*scores, float(np.mean(passes))]


@click.command(help=__doc__)
@click.option("--data", type=Path, required=True, help="Holds coco, VOCdevkit and inria.")
@click.option("--work", type=Path, default="runs/steer-fit")
def main(data: Path, work: Path) -> None:
    claim_process()
    groups, constants = load_cases(data, work), planning.Constants()
    for name, values in [*CANDIDATES.items()] * 2:
        trials = {value: measure(groups, replace(constants, **{name: value})) for value in values}
        print(name, {value: np.round(row, 2).tolist() for value, row in trials.items()}, flush=True)
        best = max(trials, key=lambda value: np.mean(trials[value][:-1]))
        if np.mean(trials[best][:-1]) >= np.mean(measure(groups, constants)[:-1]) + LEAST_GAIN:
            constants = replace(constants, **{name: best})
    print(constants, measure(groups, constants))


if __name__ == "__main__":
    main()
