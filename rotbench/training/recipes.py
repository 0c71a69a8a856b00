"""How long, how fast and with which optimiser a head is trained."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch.utils.flop_counter import FlopCounterMode

from rotbench.geometry import Size
from rotbench.models.heads.stock import StockRcnnHead
from rotbench.models.split import SplitDetector
from rotbench.training.settings import Training
from rotbench.training.start import Novelty

# With new angles all the way, a new head goes on learning for thousands of steps.
_NEW_HEAD_STEPS, _TUNING_STEPS = 10_000, 1500
_FEWEST_EPOCHS, _MOST_EPOCHS = 12, 400
# A head's training on a CPU is cut to about ten minutes of two cores. It is counted and not
# timed, so that a command gives the same model on any machine.
_CPU_OPERATIONS = 5e13
# For a convolutional head and for a transformer.
_RATES = {Novelty.HEAD: (1e-3, 4e-4), Novelty.CLASSES: (1e-4, 1e-4), Novelty.NONE: (1e-4, 1e-5)}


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
        training: Training,
        detector: SplitDetector,
        novelty: Novelty,
        images: int,
        canvas: Size,
    ) -> Self:
        """For epochs of so many `images`, whose usual size at the head is `canvas`."""
        is_transformer = detector.head.is_transformer
        batch_size = training.batch_size or (16 if training.is_1x else 8)
        steps = math.ceil(images / batch_size)
        is_swin = "Swin" in type(detector.backbone.network).__name__
        uses_adam = not training.is_1x or is_transformer or is_swin
        if training.is_1x:
            sgd_rate = 0.02 if isinstance(detector.head, StockRcnnHead) else 0.01
            epochs, rate = 12, (1e-4 if uses_adam else sgd_rate) * batch_size / 16
        else:
            wanted = _NEW_HEAD_STEPS if novelty is Novelty.HEAD else _TUNING_STEPS
            epochs = min(max(round(wanted / steps), _FEWEST_EPOCHS), _MOST_EPOCHS)
            rate = _RATES[novelty][is_transformer]
            if detector.device == "cpu" and not training.epochs:
                affordable = _CPU_OPERATIONS / (images * _operations(detector, canvas))
                epochs = max(1, min(epochs, round(affordable)))
        epochs, rate = training.epochs or epochs, training.learning_rate or rate
        return cls(training.is_1x, uses_adam, epochs, batch_size, steps, rate)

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


def _operations(detector: SplitDetector, canvas: Size) -> int:
    """Of the head's training on one image: a pass forwards, and twice that backwards."""
    width, height = detector.backbone.padded(canvas)
    maps = [
        torch.ones(1, level.channels, -(-height // level.stride), -(-width // level.stride))
        for level in detector.backbone.levels
    ]
    with FlopCounterMode(display=False) as counter:
        detector.head.detect(maps, canvas, 1)
    return 3 * counter.get_total_flops()
