"""One arm's training loop. Stopping anywhere and resuming ends in the same weights."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import torch

from rotbench.errors import RotbenchError
from rotbench.models.split import NotFinite
from rotbench.system.processes import is_leader, my_share, progress, rank
from rotbench.system.threads import ahead, in_threads
from rotbench.training.angles import Example
from rotbench.training.checkpoint import Checkpoint, Progress, snapshot
from rotbench.training.settings import Arm
from rotbench.training.step import Part, Stepper

_CHECKPOINT_SECONDS = 300
# Short epochs skip checkpoints, so that writing takes at most this share of the time.
_CHECKPOINT_SHARE = 0.05
_MOST_VALIDATIONS = 8


class Diverged(RotbenchError):
    """The loss stopped being a number. The detector is back at its last good weights."""


@dataclass
class Loop:
    arm: Arm
    stepper: Stepper
    examples: Callable[[int], list[Example]]
    """Those of the epoch with this number."""
    validate: Callable[[], dict[str, float]] | None
    keeps_best: bool
    validates_start: bool

    def run(self, checkpoint: Path) -> Progress:
        """Train to the end, from `checkpoint` if that exists."""
        stepper, schedule = self.stepper, self.stepper.schedule
        state = Progress()
        if checkpoint.exists():
            state = Checkpoint.read(checkpoint).restore(stepper)
        elif self.validates_start and self.validate:
            state.log.append({"epoch": 0} | self._validation(state, 0))
        verified_checkpoint = pending_checkpoint = Checkpoint.take(stepper, state)
        taken = clock = time.monotonic()
        write_seconds = 0.0
        batches = ahead(self._fetch, self._batches(state.step))
        for batch in progress(batches, schedule.steps - state.step, self.arm.out.name, "step"):
            torch.manual_seed(hash((self.arm.seed, state.step, rank())))
            loss = stepper.step(state.step, *batch)
            if not math.isfinite(loss):
                self._fall_back(verified_checkpoint, state.step)
            # Weights are known to be good only once they have given a finite loss.
            if pending_checkpoint is not verified_checkpoint:
                verified_checkpoint, start = pending_checkpoint, time.monotonic()
                if is_leader():
                    verified_checkpoint.write(checkpoint)
                write_seconds = time.monotonic() - start
            state.step, state.epoch_loss = state.step + 1, state.epoch_loss + loss
            state.epoch_seconds += time.monotonic() - clock
            is_epoch_end = state.step % schedule.steps_per_epoch == 0
            if is_epoch_end:
                try:
                    self._end_epoch(state)
                except NotFinite:
                    self._fall_back(verified_checkpoint, state.step)
            clock = time.monotonic()
            patience = write_seconds / _CHECKPOINT_SHARE if is_epoch_end else _CHECKPOINT_SECONDS
            if clock - taken >= patience:
                pending_checkpoint, taken = Checkpoint.take(stepper, state), clock
        if state.best_weights:
            stepper.network.load_state_dict(state.best_weights)
        stepper.network.eval()
        return state

    def _fall_back(self, verified: Checkpoint, step: int) -> NoReturn:
        kept = verified.restore(self.stepper).step
        raise Diverged(f"training reached NaN after step {step}, and went back to step {kept}")

    def _batches(self, first_step: int) -> Iterator[list[Example]]:
        schedule = self.stepper.schedule
        for epoch in range(first_step // schedule.steps_per_epoch, schedule.epochs):
            examples = self.examples(epoch)
            skipped = max(0, first_step - epoch * schedule.steps_per_epoch) * schedule.batch_size
            for start in range(skipped, len(examples), schedule.batch_size):
                yield examples[start : start + schedule.batch_size]

    def _fetch(self, batch: list[Example]) -> tuple[Part, int]:
        mine, fetch = my_share(batch), self.stepper.inputs.fetch
        # A CPU's cores are busy with the step itself.
        fetched = map(fetch, mine) if self.stepper.device.type == "cpu" else in_threads(fetch, mine)
        return list(zip(mine, fetched, strict=True)), len(batch)

    def _end_epoch(self, state: Progress) -> None:
        schedule = self.stepper.schedule
        epoch = state.step // schedule.steps_per_epoch
        row = {"epoch": epoch, "loss": state.epoch_loss / schedule.steps_per_epoch}
        if (schedule.epochs - epoch) % math.ceil(schedule.epochs / _MOST_VALIDATIONS) == 0:
            row |= self._validation(state, epoch)
        state.log.append(row | {"seconds": state.epoch_seconds})
        state.epoch_loss = state.epoch_seconds = 0.0

    def _validation(self, state: Progress, epoch: int) -> dict[str, float]:
        """The scores of the present weights, which become the kept ones unless they are worse."""
        if not self.validate:
            return {}
        scores = self.validate()
        # With no object to score the figure is NaN, and the latest weights are kept.
        if not (self.keeps_best and scores["mAP"] < state.kept_map):
            state.kept_epoch, state.kept_map = epoch, scores["mAP"]
            state.best_weights = (
                snapshot(self.stepper.network.state_dict()) if self.keeps_best else {}
            )
        return {f"val_{name}": score for name, score in scores.items()}
