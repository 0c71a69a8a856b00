"""One input of a head."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from rotbench.geometry import normalise

if TYPE_CHECKING:
    from rotbench.models.blend import Blend

OWN_VIEW = (0.0,)


@dataclass(frozen=True)
class PooledView:
    """The image turned by `angle` degrees, and the views whose features are pooled into it."""

    angle: float
    offsets: tuple[float, ...] = OWN_VIEW
    """The pooled views, in degrees from `angle`. By default it is the view alone."""
    blend: Blend | None = None
    """How a tuned head pools them. Without one it is the paper's plain maximum."""

    @property
    def pooled_angles(self) -> list[float]:
        return [normalise(self.angle + offset) for offset in self.offsets]

    @property
    def turns_upright(self) -> bool:
        """Whether the head looks at the most upright of this view's four quarter turns instead.

        A blend does so where all four pool the same views. Boxes come back from there exactly.
        """
        turned = {normalise(offset + 90) for offset in self.offsets}
        return self.blend is not None and turned == set(self.offsets)

    def turned(self, degrees: float) -> Self:
        return replace(self, angle=normalise(self.angle + degrees))


def count_angles(views: Iterable[PooledView]) -> int:
    """How many passes of a backbone these views of one image take together."""
    return len({angle for view in views for angle in view.pooled_angles})
