"""Small files and simple detectors that the tests share."""

import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from rotbench import Detections

ROOT = Path(__file__).parent.parent
COLOURS = ("red", "green", "blue")
BLOBS = "py:tests.blobs:detect"
LIGHT = ("--head-width", 64, "--head-depth", 1, "--head-strides", "16:32")


def save_image(path, pixels=None, size=(100, 60), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.full((*size[::-1], 3), 90, np.uint8) if pixels is None else pixels
    Image.fromarray(pixels).save(path, **options)
    return path


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def read_json(path):
    return json.loads(Path(path).read_text())


def read_csv(path):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_coco(folder, objects, size=(100, 60), pixels=None, name="a.png", classes=("red",)):
    """One image with these annotations, each completed with ids."""
    save_image(folder / "images" / name, pixels, size)
    return write_json(
        folder / "annotations.json",
        {
            "images": [{"id": 1, "file_name": name, "width": size[0], "height": size[1]}],
            "categories": [{"id": id_, "name": name} for id_, name in enumerate(classes, 1)],
            "annotations": [
                {"id": id_, "image_id": 1, "category_id": 1} | item
                for id_, item in enumerate(objects, 1)
            ],
        },
    )


def edit_json(path, change):
    document = read_json(path)
    change(document)
    return write_json(path, document)


def write_blocks(folder, count=4, size=(121, 80), seed=0, classes=COLOURS):
    """Grey images with a red, a green and a blue block, labelled by polygons."""
    random, images, annotations = np.random.default_rng(seed), [], []
    for id_ in range(1, count + 1):
        pixels = np.full((*size[::-1], 3), 60, np.uint8)
        for slot, channel in enumerate(random.permutation(3).tolist()):
            x, y = int(slot * size[0] / 3 + random.integers(2, 6)), int(random.integers(4, 30))
            width, height = random.integers(22, 32, 2).tolist()
            pixels[y : y + height, x : x + width, channel] = 255
            polygon = [x, y, x + width, y, x + width, y + height, x, y + height]
            annotations.append(
                {"id": len(annotations) + 1, "image_id": id_, "category_id": channel + 1}
                | {"bbox": [x, y, width, height], "segmentation": [polygon]}
            )
        save_image(folder / "images" / f"{id_}.png", pixels)
        images.append({"id": id_, "file_name": f"{id_}.png", "width": size[0], "height": size[1]})
    categories = [{"id": id_, "name": name} for id_, name in enumerate(classes, 1)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    write_json(folder / "annotations.json", document)
    return folder


def contents(folder, leave_out=()):
    """Every visible file's bytes, by its path."""
    files = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    return {
        name.as_posix(): path.read_bytes()
        for name, path in files.items()
        if not name.parts[0].startswith((".", *leave_out))
    }


def command(*arguments, processes=1):
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"]
    return [
        sys.executable,
        *(torchrun if processes > 1 else []),
        "-m",
        "rotbench",
        *map(str, arguments),
    ]


def run_apart(*arguments, processes=1):
    done = subprocess.run(
        command(*arguments, processes=processes), cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return done


def run_examples(page, **names):
    """Run a page's Python blocks in order, and return the names that they leave."""
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        exec(block, names)
    return names


def randomise_norms(model):
    """Statistics that are far from the identity, so that a mistake in folding them shows."""
    for module in model.modules():
        if hasattr(module, "running_var"):
            with torch.no_grad():
                module.running_mean.normal_(0, 0.1)
                module.running_var.uniform_(0.6, 1.6)
                module.weight.uniform_(0.3, 0.8)
                module.bias.normal_(0, 0.1)
    return model


def texture(width, height, seed=0):
    coarse = np.random.default_rng(seed).integers(20, 256, (height // 6 + 2, width // 6 + 2, 3))
    return cv2.resize(coarse.astype(np.uint8), (width, height))


def assert_same_detections(first: Detections, second: Detections, pixels=0.05, score=1e-3):
    """Each side's best ten have twins on the other. Near-equal scores may swap places."""
    assert len(first) and len(second)
    for one, other in ((first, second), (second, first)):
        for found in one.best(10):
            is_near = np.abs(other.xyxy - found.xyxy).max(axis=1) < pixels
            twins = other[is_near & (other.class_names == found.class_name)]
            assert (np.abs(twins.scores - found.score) < score).any()
