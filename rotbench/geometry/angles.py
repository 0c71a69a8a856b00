"""Angles in degrees, counter-clockwise on screen, and the sets that `--angles` names."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from rotbench.errors import RotbenchError

MAX_ANGLES = 3600


def is_angle(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def normalise(angle: float) -> float:
    """The same angle in [0, 360), rounded so that sums of equal angles compare equal."""
    return round(angle % 360, 6) % 360.0


def signed(angle: Any) -> Any:
    """The same angle in [-180, 180)."""
    return (angle + 180) % 360 - 180


def cos_sin(angle: float) -> tuple[float, float]:
    """Cosine and sine, exact at quarter turns."""
    quarters, rest = divmod(angle, 90)
    cos, sin = math.cos(math.radians(rest)), math.sin(math.radians(rest))
    return [(cos, sin), (-sin, cos), (-cos, -sin), (sin, -cos)][int(quarters) % 4]


def around_circle(count: int) -> tuple[float, ...]:
    """`count` evenly spaced angles, from 0."""
    return tuple(normalise(360 * step / count) for step in range(count))


def random_angle(seed: int, image_id: int | str) -> float:
    """A uniform angle that depends on the seed and the image's id alone."""
    digest = hashlib.sha256(f"{seed}/{image_id}".encode()).digest()
    return int.from_bytes(digest[:8]) % 360_000 / 1000


@dataclass(frozen=True)
class AngleSet:
    """Fixed angles that every image takes or, if there are none, one random angle per image."""

    fixed: tuple[float, ...] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise RotbenchError(f"seed: expected a whole number from 0, got {self.seed!r}")
        if not isinstance(self.fixed, Iterable) or not all(map(is_angle, self.fixed)):
            raise RotbenchError(f"angles: expected finite degrees, got {self.fixed!r:.60}")

    @classmethod
    def parse(cls, text: AngleSet | str | float | Iterable[float], seed: int = 0) -> AngleSet:
        """Read `random`, a list such as `0,30,-45`, `START:STOP:STEP`, or degrees as numbers."""
        if isinstance(text, AngleSet):
            return text
        if not isinstance(text, str):
            text = ",".join(map(str, text)) if isinstance(text, Iterable) else str(text)
        if text.strip() == "random":
            return cls((), seed)
        is_range = ":" in text
        try:
            numbers = [float(part) for part in text.split(":" if is_range else ",")]
        except ValueError:
            numbers = [math.nan]
        if not all(map(math.isfinite, numbers)) or (is_range and len(numbers) != 3):
            raise RotbenchError(
                f"--angles: expected random, a list such as 0,30,-45 or START:STOP:STEP, "
                f"got {text!r}"
            )
        count = float(len(numbers))
        if is_range:
            start, stop, step = numbers
            count = round((stop - start) / step, 9) if step else 0
        if not 0 < count <= MAX_ANGLES:
            raise RotbenchError(f"--angles must give between 1 and {MAX_ANGLES} angles")
        if is_range:
            numbers = [start + index * step for index in range(math.ceil(count))]
        distinct = {normalise(angle): round(angle, 6) + 0.0 for angle in reversed(numbers)}
        return cls(tuple(reversed(distinct.values())), seed)

    def of(self, image_id: int | str) -> tuple[float, ...]:
        """The angles at which this image is shown."""
        return self.fixed or (random_angle(self.seed, image_id),)
