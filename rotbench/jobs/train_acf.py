"""`train --model acf`, which needs no torch."""

from pathlib import Path

from rotbench.acf import training
from rotbench.datasets import Dataset
from rotbench.errors import RotbenchError, some
from rotbench.system.output import is_finished, output_folder


def train_acf(
    dataset: Dataset,
    out: Path,
    class_name: str | None = None,
    symmetric: bool = True,
    seed: int = 0,
) -> None:
    classes = dataset.used_names()
    if class_name is None and len(classes) != 1:
        raise RotbenchError(f"ACF detects one class: choose --class from {some(classes, 20)}")
    if dataset.rotated:
        raise RotbenchError(
            f"{dataset.source}: ACF trains on upright images, and these are rotated"
        )
    class_name = class_name or classes[0]
    examples = training.examples_of(dataset, class_name)
    dataset.check_images()
    identity = dataset.identity(), class_name, symmetric, seed
    if is_finished(out, identity):
        return
    with output_folder(out, "train", identity, dataset.inputs()) as output:
        options = {"symmetric": symmetric, "seed": seed, "checkpoints": output.scratch}
        training.train_acf(examples, class_name, **options).save(output.staging)  # type: ignore[arg-type]
