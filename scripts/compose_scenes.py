"""Scenes with no one up, composed from level training photos."""

from collections.abc import Sequence

import cv2
import numpy as np

from rotbench.datasets import Sample
from rotbench.geometry import Rotation
from rotbench.geometry.rotation import size_of
from rotbench.images import resize, scaled_size


def overhead_scene(
    photos: Sequence[np.ndarray], side: int, random: np.random.Generator
) -> tuple[np.ndarray, list[np.ndarray]]:
    """A fisheye picture of a room whose walls are these photos, leaning out from the floor.

    With it come, for each photo, the (side, side, 2) place in it that each pixel shows, or NaN.
    """
    x, y = np.meshgrid(*[(np.arange(side, dtype=np.float32) + 0.5) * 2 / side - 1] * 2)
    radius, bearing = np.hypot(x, y), np.arctan2(x, -y) + random.uniform(0, 2 * np.pi)
    off_axis, wall_width = radius * np.pi / 2, 2 * np.pi / len(photos)
    fade = wall_width * random.uniform(0.1, 0.6)
    scene, places = np.zeros((side, side, 3)), []
    for number, photo in enumerate(photos):
        sideways = (bearing - number * wall_width + np.pi) % (2 * np.pi) - np.pi
        right, out = np.sin(off_axis) * np.sin(sideways), np.sin(off_axis) * np.cos(sideways)
        tilt, down = np.radians(random.uniform(45, 60)), np.cos(off_axis)
        depth = np.maximum(out * np.sin(tilt) + down * np.cos(tilt), 1e-3)
        up = out * np.cos(tilt) - down * np.sin(tilt)
        width, height = size_of(photo)
        focal = height * random.uniform(0.55, 0.8)
        place = np.dstack([width / 2 + focal * right / depth, height / 2 - focal * up / depth])
        place = place.clip(-2e4, 2e4).astype(np.float32)
        wall = cv2.remap(photo, place - 0.5, None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
        # Walls fade into each other, or the seams would give the scene's kind away.
        share = ((wall_width / 2 - np.abs(sideways)) / fade + 0.5).clip(0, 1) * (radius <= 1)
        scene += wall * share[..., None]
        places.append(np.where(share[..., None] > 0.5, place, np.nan))
    return scene.clip(0, 255).astype(np.uint8), places


def wide_angle(photo: np.ndarray, side: int, random: np.random.Generator) -> np.ndarray:
    """The photo as a level fisheye would see it: bent, but with one up."""
    grid = np.dstack(np.meshgrid(*[(np.arange(side) + 0.5) * 2 / side - 1] * 2))
    radius, half_field = np.linalg.norm(grid, axis=2, keepdims=True), random.uniform(0.7, 1.1)
    stretch = np.tan(radius.clip(1e-6, 1) * half_field) / np.tan(half_field) / radius.clip(1e-6)
    place = np.divide(size_of(photo), 2) + grid * stretch * max(size_of(photo)) / 2
    return cv2.remap(
        photo, place.astype(np.float32), None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
    )


def cut_outs(sample: Sample, least_side: int = 60) -> list[np.ndarray]:
    """Each large object that has a polygon, as RGBA."""
    photo, objects = sample.read(), []
    for item in sample.instances:
        left, top, right, bottom = item.box.round().astype(int)
        if isinstance(item.mask, list) and min(right - left, bottom - top) >= least_side:
            alpha = np.zeros(photo.shape[:2], np.uint8)
            cv2.fillPoly(alpha, [ring.round().astype(np.int32) for ring in item.mask], 255)
            objects.append(np.dstack([photo, alpha])[top:bottom, left:right])
    return objects


def scattered_scene(
    ground: np.ndarray, objects: Sequence[np.ndarray], side: int, random: np.random.Generator
) -> np.ndarray:
    """Objects dropped at any angle on a small patch of a photo, as on a belt or a floor."""
    patch = round(min(size_of(ground)) * random.uniform(0.04, 0.25))
    left = random.integers(ground.shape[1] - patch)
    top = random.integers(ground.shape[0] // 2, ground.shape[0] - patch)
    scene = resize(ground[top : top + patch, left : left + patch], (side, side))
    for item in objects:
        length = side * random.uniform(0.5, 0.9) / np.sqrt(len(objects))
        small = resize(item, scaled_size(size_of(item), length / max(size_of(item))))
        middle = small.shape[1] / 2, small.shape[0] / 2
        x, y = random.uniform(0.15, 0.85, 2) * side
        drop = Rotation(
            random.uniform(0, 360), size_of(small), (side, side), middle, (x, y), "crop"
        )
        layer = drop.image(small)
        alpha = layer[..., 3:] / 255
        scene = (scene * (1 - alpha) + layer[..., :3] * alpha).astype(np.uint8)
    return scene
