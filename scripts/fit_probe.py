"""Fit the orientation probe that ships with rotbench, on training images only."""

from collections.abc import Iterator
from pathlib import Path

import click
import cv2
import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from rotbench.datasets import Sample, load_dataset
from rotbench.methods.steer import orientation
from rotbench.methods.steer.probe import ANGLES, BASIS, KINDS, LAYERS, SHIPPED, Probe
from rotbench.system.allocator import claim_process
from rotbench.system.processes import progress
from rotbench.training.probe_fit import angle_labels, turned_square, varied, working_copy
from scripts.compose_scenes import cut_outs, overhead_scene, scattered_scene, wide_angle

ONE_UP, OVERHEAD, DIRECTIONLESS = range(len(KINDS))
# Source, split, kind, turned copies of each photo, and the least share of it that a copy shows.
# INRIA's streets are much alike, and so are the frames of one camera.
SOURCES = (
    ("coco", "train", ONE_UP, 12, 0.6),
    ("VOCdevkit", "trainval", ONE_UP, 12, 0.6),
    ("inria", "train", ONE_UP, 2, 0.6),
    ("fisheye-office", "train", OVERHEAD, 10, 0.9),
    ("ceiling", "train", DIRECTIONLESS, 3, 0.75),
)
COMPOSED, COMPOSED_SIDE = 500, 256
# Overhead cameras are often infrared.
GREY_SHARE = 0.1
HIDDEN, EPOCHS, BATCH, PATCHES_A_STEP, DROPOUT = 384, 24, 32, 32, 0.3
# The mean of many patches is this much surer than one.
SHARPNESS = 3.0


def training_photos(data: Path) -> list[tuple[Sample, int, int, float]]:
    return [
        (sample, *rest)
        for name, split, *rest in SOURCES
        for sample in load_dataset(data / name, split).samples
    ]


def scenes(data: Path, random: np.random.Generator) -> Iterator[tuple[np.ndarray, int, int]]:
    """Each scene, its kind, and the number of its photo or -1."""
    photos = training_photos(data)
    for number, (sample, kind, copies, least) in enumerate(photos):
        image = working_copy(sample.path)
        for copy in range(copies):
            yield varied(image, random, least) if copy else image, kind, number
    level = [sample for sample, kind, *_ in photos if kind == ONE_UP]
    # Every labelled photo, and a few of INRIA's.
    level = [sample for number, sample in enumerate(level) if number < 400 or number % 6 == 0]
    objects = [item for sample in level for item in cut_outs(sample)]

    def photo() -> np.ndarray:
        return working_copy(level[random.integers(len(level))].path)

    for _ in range(COMPOSED):
        count = random.integers(3, 6)
        walls = [photo()] * count if random.random() < 0.4 else [photo() for _ in range(count)]
        scene, _ = overhead_scene(walls, COMPOSED_SIDE, random)
        margin = random.integers(COMPOSED_SIDE // 6)
        yield scene[margin : COMPOSED_SIDE - margin], OVERHEAD, -1
        yield wide_angle(photo(), COMPOSED_SIDE, random), ONE_UP, -1
        dropped = [objects[index] for index in random.choice(len(objects), random.integers(2, 12))]
        yield scattered_scene(photo(), dropped, COMPOSED_SIDE, random), DIRECTIONLESS, -1


def training_examples(data: Path, work: Path) -> dict[str, Tensor]:
    """Tokens, angles, kinds and photos. The tokens take minutes, so they are kept in `work`."""
    kept = work / "probe-examples.safetensors"
    if kept.exists():
        return load_file(kept)
    random = np.random.default_rng(0)
    count = sum(copies for _, _, copies, _ in training_photos(data)) + 3 * COMPOSED
    shape = count, len(orientation.PLACES), len(LAYERS) * orientation.WIDTH
    tokens, labels = torch.zeros(shape, dtype=torch.float16), []
    for row, (scene, kind, photo) in enumerate(progress(scenes(data, random), count, "tokens")):
        if random.random() < GREY_SHARE:
            scene = cv2.cvtColor(cv2.cvtColor(scene, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        angle = int(random.integers(360))
        described = orientation.describe(turned_square(scene, angle)[None], LAYERS)
        tokens[row] = torch.from_numpy(described[0, 1:]).flatten(1)
        labels.append((angle, kind, photo))
    angles, kinds, photos = torch.tensor(labels).T.contiguous()
    examples = {"tokens": tokens, "angles": angles, "kinds": kinds, "photos": photos}
    work.mkdir(parents=True, exist_ok=True)
    save_file({name: values.clone() for name, values in examples.items()}, kept)
    return examples


def fit(examples: dict[str, Tensor], rows: Tensor) -> Probe:
    """A small network on each patch, whose mean over the patches is the answer."""
    torch.manual_seed(0)
    tokens = examples["tokens"]
    spread, mean = torch.std_mean(tokens[rows[::40]].float(), dim=(0, 1))
    places = torch.tensor(orientation.PLACES, dtype=torch.float32)
    hidden = nn.Linear(tokens.shape[-1] + 2, HIDDEN)
    output = nn.Linear(HIDDEN, len(BASIS) + len(KINDS), bias=False)
    steps = EPOCHS * len(rows) // BATCH
    optimiser = torch.optim.AdamW([*hidden.parameters(), *output.parameters()], weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, steps, pct_start=0.1)
    for _ in progress(range(steps), steps, "fit"):
        batch = rows[torch.randint(len(rows), (BATCH,))]
        patches = torch.randperm(len(places))[:PATCHES_A_STEP]
        inputs = (tokens[batch[:, None], patches].float() - mean) / spread
        inputs *= functional.dropout(torch.ones(BATCH, 1, len(mean)), DROPOUT)
        inputs = torch.cat([inputs, places[patches].expand(BATCH, -1, -1)], dim=2)
        answers = output(hidden(inputs).relu())
        optimiser.zero_grad()
        loss(
            answers, places[patches], examples["angles"][batch], examples["kinds"][batch]
        ).backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        by_token, by_place = hidden.weight.T[:-2] / spread[:, None], hidden.weight.T[-2:]
        patch_weights = torch.vstack([by_token, by_place, hidden.bias - mean @ by_token])
        # The pooled tokens have no weights until `calibrate` gives them some.
        weights = functional.pad(output.weight.T, (0, 0, 2 * len(mean), 0)).numpy()
    return Probe(
        patch_weights.numpy(), SHARPNESS * weights[:, : len(BASIS)], weights[:, len(BASIS) :]
    )


_BASIS = torch.tensor(BASIS, dtype=torch.float32)
_LABELS = torch.tensor(angle_labels(ANGLES), dtype=torch.float32)


def loss(answers: Tensor, places: Tensor, angles: Tensor, kinds: Tensor) -> Tensor:
    """Each patch also answers alone, which teaches it to read its own part of the scene."""
    coefficients, kind_logits = answers.split([len(BASIS), len(KINDS)], dim=2)
    wanted = torch.where(kinds[:, None] == ONE_UP, _LABELS[angles], 1 / len(ANGLES))
    few = PATCHES_A_STEP // 4
    outwards = torch.atan2(-places[:few, 0], -places[:few, 1]).rad2deg().round().long()
    each = torch.where(kinds[:, None, None] == OVERHEAD, _LABELS[outwards], wanted[:, None])
    alone = coefficients[:, :few] @ _BASIS
    return (
        functional.cross_entropy(SHARPNESS * coefficients.mean(dim=1) @ _BASIS, wanted)
        + functional.cross_entropy(alone.flatten(0, 1), each.flatten(0, 1)) / 2
        + functional.cross_entropy(kind_logits.mean(dim=1), kinds, label_smoothing=0.02) / 2
    )


@click.command(help=__doc__)
@click.option("--data", type=Path, required=True, help="Holds each folder in SOURCES.")
@click.option("--work", type=Path, default="runs/steer-fit")
@click.option("--out", type=Path, default=SHIPPED)
def main(data: Path, work: Path, out: Path) -> None:
    claim_process()
    examples = training_examples(data, work)
    fit(examples, torch.arange(len(examples["kinds"]))).save(out)


if __name__ == "__main__":
    main()
