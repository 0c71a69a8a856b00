"""Search for steer's constants on training images, turned and level."""

from dataclasses import dataclass, replace
from pathlib import Path

import click
import numpy as np
import torch

from rotbench.datasets import Dataset, load_dataset
from rotbench.datasets.names import match_classes
from rotbench.datasets.records import Notes
from rotbench.datasets.rotated import rotate_sample
from rotbench.detections import Detections
from rotbench.detector import Detector
from rotbench.geometry import Rotation, random_angle
from rotbench.methods.method import MethodOptions
from rotbench.methods.scaled_image import ScaledImage
from rotbench.methods.steer.method import Steer
from rotbench.methods.steer.planning import Constants
from rotbench.methods.view_cache import ViewCache
from rotbench.methods.views import Views
from rotbench.metrics.ap import Evaluation
from rotbench.models import load_detector
from rotbench.system.allocator import claim_process
from scripts import fit_probe

SIZE, FOLDS = 512, 3
# Source, split, images, and the seeds of its angles, with None for level. DETR has seen COCO's
# training images, so VOC weighs in.
SOURCES = (
    ("VOCdevkit", "trainval", 61, (10, 11)),
    ("coco", "train", 200, (10,)),
    ("VOCdevkit", "trainval", 61, (None,)),
    ("coco", "train", 200, (None,)),
)
# What makes a scene directionless is not searched for here: photos alone would ask for none.
CANDIDATES = {
    "sure_enough": ((0.6, 0.3), (0.75, 0.4), (0.9, 0.7)),
    "upright_prior": (8.0, 16.0, 30.0),
    "level_within": (3.0, 6.0, 10.0),
    "quarter_within": (0.0, 3.0, 6.0, 10.0),
    "second_quarter_from": (35.0, 41.0, 45.0),
    "sureness_power": (0.0, 1.0, 3.0),
    "coverage": (0.7, 0.8, 0.9),
    "doubt_power": (0.05, 0.2, 0.5),
    "least_confidence": (0.3, 0.5, 0.7),
    "pull": (0.7, 0.85, 1.0),
    "support": (0.0, 0.05, 0.15, 0.3),
    "unseen": (0.25, 0.5, 0.75),
}
# In mAP: what a pass must buy, and the least gain that is not noise on so few images.
PASS_PRICE, LEAST_GAIN = 2.0, 0.1


@dataclass
class Group:
    """Turned images. Each has its views kept, and a probe that has not seen its photo."""

    truth: Dataset
    caches: list[ViewCache]
    methods: list[Steer]

    def measure(self, detector: Detector, constants: Constants) -> tuple[float, float]:
        """mAP, and the mean number of passes."""
        found, passes = [], []
        for cache, steer in zip(self.caches, self.methods, strict=True):
            steer.constants, views = constants, Views(cache, detector)
            found.append(self.renamed(steer.result(views).detections))
            passes.append(views.passes)
        return Evaluation(self.truth, found).match().metrics()["mAP"], float(np.mean(passes))

    def renamed(self, found: Detections) -> Detections:
        names = match_classes(sorted(set(found.class_names.tolist())), self.truth.names)
        return found.replaced(class_names=[names.get(name, "") for name in found.class_names])


def held_out_steers(data: Path, work: Path) -> dict[Path, Steer]:
    """By photo. A probe that had seen it would look surer than it is."""
    steers = []
    for fold in range(FOLDS):
        path = work / f"without-fold-{fold}.probe"
        if not path.exists():
            examples = fit_probe.training_examples(data, work)
            is_used = (examples["photos"] < 0) | (examples["photos"] % FOLDS != fold)
            fit_probe.fit(examples, torch.where(is_used)[0]).save(path)
        steers.append(Steer(MethodOptions(probe=path)))
    photos = fit_probe.training_photos(data)
    return {sample.path: steers[number % FOLDS] for number, (sample, *_) in enumerate(photos)}


def load_groups(data: Path, work: Path) -> list[Group]:
    steers, groups = held_out_steers(data, work), []
    for name, split, limit, seeds in SOURCES:
        dataset = load_dataset(data / name, split, limit=limit)
        group = Group(replace(dataset, samples=[], protocol="coco"), [], [])
        for seed in seeds:
            for sample in dataset.samples:
                angle = 0 if seed is None else random_angle(seed, sample.id)
                rotation = Rotation.of(angle, sample.size)
                image = ScaledImage(rotation.image(sample.read()), SIZE / max(sample.size))
                group.truth.samples.append(rotate_sample(sample, rotation, "auto", Notes()))
                group.caches.append(ViewCache(image))
                group.methods.append(steers[sample.path])
        groups.append(group)
    return groups


@click.command(help=__doc__)
@click.option("--data", type=Path, required=True, help="Holds what scripts.fit_probe reads.")
@click.option("--work", type=Path, default="runs/steer-fit")
def main(data: Path, work: Path) -> None:
    claim_process()
    detector, groups = load_detector("facebook/detr-resnet-50"), load_groups(data, work)

    def merit(constants: Constants, label: str) -> float:
        figures = np.array([group.measure(detector, constants) for group in groups])
        print(label, "mAP and passes:", figures.round(2).tolist(), flush=True)
        return float((figures @ (1, -PASS_PRICE)).mean())

    constants = Constants()
    best = merit(constants, "As shipped")
    for name, values in CANDIDATES.items():
        for value in values:
            trial = replace(constants, **{name: value})
            if trial != constants and (new := merit(trial, f"{name}={value}")) >= best + LEAST_GAIN:
                constants, best = trial, new
    print(constants)


if __name__ == "__main__":
    main()
