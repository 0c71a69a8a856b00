"""Training: for each angle, rounds of boosting, each on the last round's false detections."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from rotbench.acf.boosting import boost
from rotbench.acf.cascade import Cascade
from rotbench.acf.forest import Forest, read_arrays, write_arrays
from rotbench.acf.model import AcfModel, trained_angles
from rotbench.acf.rotation_map import orientation_response
from rotbench.acf.samples import Example, background_values, object_patches, patch_values
from rotbench.acf.window import Window
from rotbench.datasets import Dataset
from rotbench.errors import RotbenchError, some
from rotbench.system.files import fingerprint
from rotbench.system.processes import progress
from rotbench.system.threads import in_threads

__all__ = ["Example", "Recipe", "examples_of", "train_acf"]

_ENOUGH_EMPTY_IMAGES = 200
_VIEWS_AT_ONCE = 32


@dataclass(frozen=True)
class Recipe:
    """How much work each angle gets."""

    trees: tuple[int, ...] = (32, 128, 512, 1024, 2048)
    """The forest's size in each round."""
    positives: int = 4800
    """Objects are jittered up to about this many samples, or thinned down to it."""
    negatives: int = 5000
    """New in each round."""
    kept_negatives: int = 15000
    views: int = 1600
    """The most images that one round searches for negatives, each at a fresh angle."""

    @classmethod
    def for_images(cls, count: int) -> Self:
        """A few images cannot support 2,048 trees, and run out of new negatives sooner."""
        if count >= 100:
            return cls()
        return cls((32, 128, 512), positives=1500, negatives=2000, kept_negatives=6000, views=160)


def examples_of(dataset: Dataset, class_name: str) -> list[Example]:
    """Every image of the dataset, with its objects of one class."""
    if class_name not in dataset.names:
        raise RotbenchError(f"class: expected one of {some(dataset.names)}, got {class_name!r}")
    names, examples = dataset.names, []
    for sample in dataset.samples:
        items = sample.instances
        is_ours = np.array([names[item.category] == class_name for item in items], bool)
        is_ignored = np.array([item.crowd or item.difficult for item in items], bool)
        boxes = sample.boxes[is_ours & ~is_ignored], sample.boxes[is_ours & is_ignored]
        examples.append(Example(sample.read, *boxes))
    return examples


def train_acf(
    examples: Sequence[Example],
    class_name: str,
    *,
    symmetric: bool = True,
    seed: int = 0,
    recipe: Recipe | None = None,
    checkpoints: Path | None = None,
) -> AcfModel:
    """Train one class at all 36 angles. `symmetric` says that its mirror image is the same class.

    Each finished angle is kept in `checkpoints`, and reused by the same training if it restarts.
    """
    examples = [_with_usable_boxes(example) for example in examples]
    if not any(len(example.boxes) for example in examples):
        raise RotbenchError(f"no object of class {class_name!r} to train on")
    trainer = _Trainer(examples, symmetric, seed, recipe or Recipe.for_images(len(examples)))
    angles = trained_angles(symmetric)
    trained = {}
    for angle in progress(angles, len(angles), "ACF", "angle"):
        path = checkpoints and checkpoints / f"{trainer.fingerprint}-{angle}.safetensors"
        if path and path.exists():
            trained[angle] = Forest.from_arrays(read_arrays(path), trainer.window.reach)
            continue
        trained[angle] = trainer.train(angle)
        if path:
            write_arrays(path, trained[angle].arrays())
    upright = trainer.patches(0, np.random.default_rng(seed), trainer.plain_copies)
    response = orientation_response(trainer.window, upright)
    return AcfModel(class_name, trainer.window, symmetric, trained, response)


def _with_usable_boxes(example: Example) -> Example:
    boxes = np.asarray(example.boxes, float).reshape(-1, 4)
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    return Example(example.read, boxes[has_area], np.asarray(example.ignored, float).reshape(-1, 4))


class _Trainer:
    """What the angles of one training share."""

    def __init__(self, examples: list[Example], symmetric: bool, seed: int, recipe: Recipe) -> None:
        self.symmetric, self.seed, self.recipe = symmetric, seed, recipe
        self.plain_copies = 2 if symmetric else 1
        boxes = np.concatenate([example.boxes for example in examples])
        self.window = Window.fitting(boxes)
        plain_samples = len(boxes) * self.plain_copies
        self.copies = self.plain_copies * max(1, round(recipe.positives / plain_samples))
        # Thinned by objects rather than by images, to keep every scene.
        thinning = max(1, plain_samples // recipe.positives)
        chosen = np.random.default_rng(seed).permutation(len(boxes)) % thinning == 0
        ends = np.cumsum([len(example.boxes) for example in examples])
        self.objects = [
            replace(example, boxes=example.boxes[keep])
            for example, keep in zip(examples, np.split(chosen, ends[:-1]), strict=True)
            if keep.any()
        ]
        # Images with objects often hold unlabelled ones too, so empty images are safer.
        empty = [example for example in examples if not len(example.boxes)]
        self.backgrounds = empty if len(empty) >= _ENOUGH_EMPTY_IMAGES else examples
        labels = [(example.boxes.tolist(), example.ignored.tolist()) for example in examples]
        self.fingerprint = fingerprint(symmetric, seed, recipe, labels)

    def train(self, angle: int) -> Forest:
        rng = np.random.default_rng([self.seed, angle])
        features = self.window.features(angle)
        positives = patch_values(self.patches(angle, rng, self.copies), features)
        negatives, cascade = positives[:0], None
        for trees in self.recipe.trees:
            fresh = self._mine(angle, features, cascade, rng)
            negatives = np.concatenate([fresh, rng.permutation(negatives)])
            negatives = negatives[: self.recipe.kept_negatives]
            if not len(negatives):
                raise RotbenchError("no background to train on: add images without the class")
            forest = boost(positives, negatives, features, trees, rng)
            cascade = Cascade.of(self.window, {angle: forest})
        return forest

    def patches(self, angle: int, rng: np.random.Generator, copies: int) -> np.ndarray:
        def crop(job: tuple[Example, np.random.Generator]) -> np.ndarray:
            return object_patches(
                job[0], self.window, angle, copies=copies, symmetric=self.symmetric, rng=job[1]
            )

        jobs = zip(self.objects, rng.spawn(len(self.objects)), strict=True)
        return np.concatenate(in_threads(crop, jobs))

    def _mine(
        self, angle: int, features: np.ndarray, cascade: Cascade | None, rng: np.random.Generator
    ) -> np.ndarray:
        def search(job: tuple[int, np.random.Generator]) -> np.ndarray:
            example = self.backgrounds[job[0]]
            return background_values(example, self.window, angle, features, cascade, job[1])

        order = np.resize(rng.permutation(len(self.backgrounds)), self.recipe.views)
        found: list[np.ndarray] = []
        for start in range(0, len(order), _VIEWS_AT_ONCE):
            views = order[start : start + _VIEWS_AT_ONCE]
            found += in_threads(search, zip(views, rng.spawn(len(views)), strict=True))
            if sum(map(len, found)) >= self.recipe.negatives:
                break
        return np.concatenate(found)[: self.recipe.negatives]
