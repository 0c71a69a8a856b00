"""Generated scenes of objects that have a clear "up", with their outlines as masks."""

import colorsys
from pathlib import Path

import cv2
import numpy as np
import shapely
from shapely.affinity import affine_transform

from rotbench.datasets.formats import coco
from rotbench.datasets.records import Category, Dataset, Instance, Sample
from rotbench.geometry.boxes import bounds
from rotbench.images import write_image
from rotbench.system.output import is_finished, output_folder

SIZE = (160, 120)
_OVERSAMPLING = 3

# Each object's parts, in a square from -1 to 1 with y down. A tree upside down is nearly an
# ice cream, and a mushroom nearly a boat, so that orientation matters to a detector.
_DOME = shapely.Point(0, 0).buffer(1, 6) & shapely.box(-1, -1, 1, 0)
_SHAPES = {
    "house": [
        shapely.box(-0.7, -0.2, 0.7, 1),
        shapely.Polygon([(-1, -0.1), (0, -1), (1, -0.1)]),
        shapely.box(-0.2, 0.4, 0.2, 1),
    ],
    "tree": [shapely.box(-0.15, 0.5, 0.15, 1), shapely.Polygon([(-0.6, 0.6), (0, -1), (0.6, 0.6)])],
    "ice cream": [
        shapely.Point(0, -0.55).buffer(0.45, 6),
        shapely.Polygon([(-0.5, -0.45), (0, 1), (0.5, -0.45)]),
    ],
    "mushroom": [shapely.box(-0.25, -0.1, 0.25, 0.9), _DOME],
    "boat": [
        shapely.Polygon([(-0.1, 0.5), (-0.1, -1), (0.7, 0.2), (0.1, 0.2), (0.1, 0.5)]),
        shapely.Polygon([(-1, 0.4), (1, 0.4), (0.6, 0.9), (-0.6, 0.9)]),
    ],
}


def write_scenes(
    out: Path, counts: dict[str, int], seed: int = 0, *, overwrite: bool = False
) -> None:
    """Write a COCO dataset with so many scenes in each split."""
    identity = {"scenes": counts, "seed": seed}
    if is_finished(out, identity):
        return
    categories = [Category(number, name) for number, name in enumerate(_SHAPES, 1)]
    with output_folder(out, "demo", identity, overwrite=overwrite) as output:
        splits, ids = [], iter(range(1, sum(counts.values()) + 1))
        for split, count in counts.items():
            splits.append(dataset := Dataset(out, "coco", categories, [], split))
            folder = output.staging / coco.FORMAT.image_folder(dataset, len(counts) == 1)
            for id_ in (next(ids) for _ in range(count)):
                image, instances = draw_scene(np.random.default_rng([seed, id_]))
                dataset.samples.append(Sample(id_, folder / f"{id_:05}.png", SIZE, instances))
                write_image(dataset.samples[-1].path, image)
        coco.FORMAT.write(splits, output.staging)


def draw_scene(random: np.random.Generator) -> tuple[np.ndarray, list[Instance]]:
    image, taken = _backdrop(random), shapely.Polygon()
    instances: list[Instance] = []
    for _ in range(12):
        category, radius = int(random.integers(len(_SHAPES))), random.uniform(18, 32)
        centre = random.uniform(radius, np.subtract(SIZE, radius))
        stretch = radius * np.array([random.uniform(0.8, 1) * random.choice([-1, 1]), 1])
        placing = [stretch[0], 0, 0, stretch[1], *centre]
        parts = [affine_transform(part, placing) for part in list(_SHAPES.values())[category]]
        whole = shapely.union_all(parts)
        if whole.envelope.intersects(taken):
            continue
        taken |= whole.buffer(2)
        for part in parts:
            corners = [
                (shapely.get_coordinates(part) * _OVERSAMPLING - 0.5).round().astype(np.int32)
            ]
            cv2.fillPoly(image, corners, _colour(random.random(), 0.8, random.uniform(0.4, 1)))
            cv2.polylines(image, corners, True, (30, 30, 30), 2)
        outline = shapely.get_coordinates(whole.exterior)[:-1]
        instances.append(
            Instance(len(instances) + 1, category, bounds(outline), whole.area, [outline])
        )
    return cv2.resize(image, SIZE, interpolation=cv2.INTER_AREA), instances


def _backdrop(random: np.random.Generator) -> np.ndarray:
    """A sky over mottled ground."""
    width, height = (side * _OVERSAMPLING for side in SIZE)
    sky = _colour(random.uniform(0.5, 0.65), random.uniform(0.15, 0.45), 0.9)
    ground = _colour(random.uniform(0.1, 0.35), 0.35, random.uniform(0.55, 0.8))
    is_sky = np.arange(height)[:, None, None] < random.uniform(0.25, 0.6) * height
    mottling = cv2.resize(
        random.normal(0, 9, (9, 12)), (width, height), interpolation=cv2.INTER_CUBIC
    )
    return (np.where(is_sky, sky, ground) + mottling[..., None]).clip(0, 255).astype(np.uint8)


def _colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, saturation, value))
