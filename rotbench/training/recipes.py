"""How long, how fast and with which optimiser a head is trained."""

import math
from dataclasses import dataclass
from typing import Self

from rotbench.errors import RotbenchError

_DEFAULT_STEPS = 1500


@dataclass(frozen=True)
class Recipe:
    """`default` converges on a few hundred images; `1x` is the paper's."""

    name: str = "default"
    epochs: int | None = None
    batch_size: int | None = None
    """Images in one optimiser step, over all processes."""
    learning_rate: float | None = None
    accumulate: int = 1
    """Parts that a batch is cut into, to fit in memory."""
    mirror: bool = True
    level_copies: bool = True
    """Whether the default recipe adds quarter turns to random angles. The paper does not."""


@dataclass(frozen=True)
class Schedule:
    """A recipe with nothing left open."""

    is_1x: bool
    uses_adam: bool
    epochs: int
    batch_size: int
    steps_per_epoch: int
    learning_rate: float

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        images: int,
        *,
        is_new: bool,
        is_dense: bool,
        is_transformer: bool,
        is_swin: bool,
    ) -> Self:
        if recipe.name not in ("default", "1x"):
            raise RotbenchError(f"recipe: expected default or 1x, got {recipe.name!r}")
        is_1x = recipe.name == "1x"
        batch_size = recipe.batch_size or (16 if is_1x else 8)
        steps = math.ceil(images / batch_size)
        uses_adam = not is_1x or is_transformer or is_swin
        if is_1x:
            epochs = 12
            rate = (1e-4 if uses_adam else 0.01 if is_dense else 0.02) * batch_size / 16
        else:
            epochs = min(max(round(_DEFAULT_STEPS / steps), 12), 200)
            rate = {(True, False): 1e-3, (True, True): 4e-4}.get((is_new, is_transformer), 1e-4)
        return cls(
            is_1x,
            uses_adam,
            recipe.epochs or epochs,
            batch_size,
            steps,
            recipe.learning_rate or rate,
        )

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def rate_factor(self, step: int) -> float:
        done = step / self.steps
        if self.is_1x:
            # 500 steps of 16 images, unless that would be much of the run.
            warm_up = min(500 * 16 / self.batch_size, self.steps / 4)
            decay = 0.1 ** ((done >= 8 / 12) + (done >= 11 / 12))
        else:
            warm_up, decay = self.steps / 20, (1 + math.cos(math.pi * done)) / 2
        return min(1, (step + 1) / max(warm_up, 1)) * decay
