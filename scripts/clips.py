"""Clips whose roll is known: level footage, rolled and cropped so that no border shows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from rotbench.geometry import Rotation
from rotbench.geometry.rotation import size_of
from rotbench.video.reading import Video

SIZE = 384, 288
"""Its diagonal is 480 pixels, the height of the smaller of the two real clips."""
# Degrees a frame: a stop, a sway, a steady roll and a spin of over two turns a second.
_SPEEDS = (0, 0.7, 4, 25)
_SHUTTER = 0.25


@dataclass(frozen=True, eq=False)
class RolledFrame:
    pixels: np.ndarray
    roll: float
    level: np.ndarray
    """The square of level footage that it was cut from."""
    since_cut: int

    @property
    def rotation(self) -> Rotation:
        """From `level` to `pixels`."""
        return window(self.roll, self.level)


def window(roll: float, level: np.ndarray) -> Rotation:
    width, height = size_of(level)
    centres = (width / 2, height / 2), (SIZE[0] / 2, SIZE[1] / 2)
    return Rotation(roll % 360, (width, height), SIZE, *centres)


def level_square(image: np.ndarray) -> np.ndarray:
    """The middle of the image, as the smallest square that holds the window at any roll."""
    width, height = size_of(image)
    side, wanted = min(width, height), math.ceil(math.hypot(*SIZE))
    left, top = (width - side) // 2, (height - side) // 2
    square = image[top : top + side, left : left + side]
    return cv2.resize(square, (wanted, wanted), interpolation=cv2.INTER_AREA)


def speeds(rng: np.random.Generator) -> Iterator[float]:
    """Stretches of 8 to 25 frames at each speed in turn, which start and stop within three."""
    speed = 0.0
    while True:
        for wanted in rng.permutation(_SPEEDS) * rng.choice([-1, 1], len(_SPEEDS)):
            for _ in range(rng.integers(8, 26)):
                speed += np.clip(wanted - speed, -10, 10)
                yield speed


def rolled(shots: Sequence[Iterator[np.ndarray]], seed: int) -> Iterator[RolledFrame]:
    """The shots of level images in turn, each from a new roll, with the blur of their spin."""
    rng = np.random.default_rng(seed)
    course = speeds(rng)
    for shot in shots:
        roll = rng.uniform(0, 360)
        for since_cut, (image, speed) in enumerate(zip(shot, course, strict=False)):
            roll, level = (roll + speed) % 360, level_square(image)
            smear = abs(speed) * _SHUTTER
            offsets = np.linspace(-smear / 2, smear / 2, 1 + int(smear)) if smear >= 1 else [0]
            exposures = [window(roll + offset, level).image(level) for offset in offsets]
            pixels = np.mean(exposures, axis=0, dtype=np.float32).round().astype(np.uint8)
            yield RolledFrame(pixels, roll, level, since_cut)


def footage(path: Path, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
    return (frame.pixels for frame in islice(Video(path), start, stop))


def real_clip(data: Path, seed: int) -> Iterator[RolledFrame]:
    """All 455 frames of the two real clips, as four shots."""
    walk, street = data / "video" / "walk.mp4", data / "video" / "street.mp4"
    parts = (street, 0, 50), (walk, 0, 200), (street, 50, None), (walk, 200, None)
    return rolled([footage(*part) for part in parts], seed)
