"""The names that `--method` takes, and the views that each stands for."""

import re
from dataclasses import dataclass
from typing import Self

from rotbench.errors import RotbenchError
from rotbench.geometry import around_circle, normalise

MAX_VIEWS = 360
UPRIGHT = (0.0,)

_GRAMMAR = re.compile(
    r"(?:vanilla|ours(?P<count>\d+)(?:@(?P<reach>\d+(?:\.\d+)?))?)?(?:(?:^|(?<=.)\+)tta(?P<tta>\d+))?"
)


@dataclass(frozen=True)
class Pool:
    """One input of a head: the view at `frame`, pooled with the views at `turns` from it."""

    frame: float
    turns: tuple[float, ...] = UPRIGHT

    @property
    def views(self) -> list[float]:
        return [normalise(self.frame + turn) for turn in self.turns]


@dataclass(frozen=True)
class MethodSpec:
    """`pooled` is the rotation set whose features are pooled, and `tta` that whose boxes are."""

    name: str
    pooled: tuple[float, ...] = UPRIGHT
    tta: tuple[float, ...] = UPRIGHT

    @classmethod
    def parse(cls, name: str) -> Self:
        if name == "steer":
            return cls(name)
        if not name or not (parts := _GRAMMAR.fullmatch(name)):
            raise RotbenchError(
                f"--method: expected vanilla, ttaN, oursN, oursN@R, oursN+ttaM or steer, "
                f"got {name!r}"
            )
        count, views = int(parts["count"] or 1), int(parts["tta"] or 1)
        reach = float(parts["reach"] or 180)
        if not (0 < count <= MAX_VIEWS and 0 < views <= MAX_VIEWS and 0 < reach <= 180):
            raise RotbenchError(f"--method {name}: N runs from 1 to {MAX_VIEWS}, and R up to 180")
        pooled = around_circle(count)
        if parts["reach"] and count > 1:
            angles = {normalise(reach * (2 * step / (count - 1) - 1)) for step in range(count)}
            pooled = tuple(sorted(angles))
        return cls(name, pooled, around_circle(views))

    @property
    def pools(self) -> bool:
        return self.pooled != UPRIGHT

    def is_untuned_for(self, trained_for: str | None) -> bool:
        """Whether it pools other views than the head was trained on."""
        return self.pools and self.pooled != MethodSpec.parse(trained_for or "vanilla").pooled

    @property
    def pooling_name(self) -> str:
        return self.name.partition("+")[0]
