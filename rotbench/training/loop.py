"""One arm's training loop. Stopping anywhere and resuming ends in the same weights."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import NoReturn

import torch
from torch import distributed

from rotbench.datasets import Dataset
from rotbench.datasets.names import match_classes
from rotbench.detections import Detections
from rotbench.errors import RotbenchError
from rotbench.methods.spec import Pool
from rotbench.methods.views import Views
from rotbench.metrics.ap import Evaluation
from rotbench.models.devices import TOO_LARGE
from rotbench.models.scaling import Moments, moments
from rotbench.models.split import NotFinite
from rotbench.system.processes import is_leader, my_share, progress, rank, world_size
from rotbench.system.threads import ahead
from rotbench.training.cache import Features
from rotbench.training.checkpoint import Checkpoint, Progress
from rotbench.training.inputs import Inputs, Item, Picture, stacked, target
from rotbench.training.plan import Arm
from rotbench.training.recipes import Recipe, Schedule

_CHECKPOINT_SECONDS = 300
# Short epochs skip checkpoints, so that writing takes at most this share of the time.
_CHECKPOINT_SHARE = 0.05
_BACKBONE_RATE_SHARE = 0.1
_SCALING_IMAGES = 24

Fetched = tuple[Picture, Pool, Features | Views]


class Diverged(RotbenchError):
    """The loss stopped being a number. The detector is back at its last good weights."""


@dataclass(frozen=True)
class Data:
    training: Dataset
    validation: Dataset
    training_items: list[Item]
    validation_items: list[Item]

    @property
    def scaling_items(self) -> list[Item]:
        return self.training_items[:: math.ceil(len(self.training_items) / _SCALING_IMAGES)]


class Trainer:
    def __init__(
        self, arm: Arm, inputs: Inputs, data: Data, recipe: Recipe, schedule: Schedule
    ) -> None:
        self.arm, self.inputs, self.data = arm, inputs, data
        self.recipe, self.schedule, self.detector = recipe, schedule, inputs.detector
        detector, self.trains_backbone = self.detector, inputs.cache is None
        self.network = detector.network if self.trains_backbone else detector.head
        self.network.requires_grad_(True)
        self.parts = recipe.accumulate
        slots = match_classes(data.training.names, detector.labels)
        # A class with no slot has no objects in the training split.
        self.labels = [
            detector.labels.index(slots[n]) if n in slots else -1 for n in data.training.names
        ]

        groups = [{"params": list(detector.head.parameters()), "share": 1.0}]
        if self.trains_backbone:
            share = _BACKBONE_RATE_SHARE if schedule.uses_adam else 1.0
            groups.append({"params": list(detector.backbone.parameters()), "share": share})
        self.optimiser = (
            torch.optim.AdamW(groups, weight_decay=0.05, fused=True)
            if schedule.uses_adam
            else torch.optim.SGD(groups, momentum=0.9, weight_decay=1e-4)
        )
        self.device = detector.backbone.device
        self.is_mixed = self.device.type == "cuda"
        has_range = self.is_mixed and torch.cuda.is_bf16_supported(including_emulation=False)
        self.precision = torch.bfloat16 if has_range or not self.is_mixed else torch.float16
        self.scaler = torch.amp.GradScaler(enabled=self.precision == torch.float16)

    @torch.no_grad()
    def fit_scalings(self, known: tuple[float, ...] | None) -> None:
        """Suit this arm's features to the head: to the rotation set that it knows, if any."""

        def measure(pooled: tuple[float, ...]) -> list[Moments]:
            pool = Pool(0.0, pooled)
            fetched = (self.inputs.fetch(Picture(item), pool) for item in self.data.scaling_items)
            maps = [self.inputs.features(own, pool).maps for own in fetched]
            return [moments(list(level)) for level in zip(*maps, strict=True)]

        if known != self.arm.pooled:
            expected = measure(known) if known else repeat(None)
            for scaling, actual, wanted in zip(
                self.detector.scalings, measure(self.arm.pooled), expected, strict=False
            ):
                scaling.adapt(actual, wanted)

    def run(self, checkpoint: Path) -> list[dict[str, float]]:
        """Train to the end, from `checkpoint` if that exists, and return a row for each epoch."""
        state = Progress()
        if checkpoint.exists():
            state = Checkpoint.read(checkpoint).restore(self.network, self.optimiser)
            self.scaler.load_state_dict(state.scaler)
        good = untried = Checkpoint.take(self.network, self.optimiser, state)
        taken = clock = time.monotonic()
        write_seconds = 0.0
        batches = ahead(self._fetch, self._batches(state.step))
        label, steps = self.arm.out.name, self.schedule.steps
        for batch in progress(batches, steps - state.step, label, "step"):
            loss = self._step(state.step, batch)
            is_epoch_end = (state.step + 1) % self.schedule.steps_per_epoch == 0
            if not math.isfinite(loss):
                self._fall_back(good, state.step)
            # Weights are known to be good only once they have given a finite loss.
            if untried is not good:
                good = untried
                start = time.monotonic()
                if is_leader():
                    good.write(checkpoint)
                write_seconds = time.monotonic() - start
            state.step, state.epoch_loss = state.step + 1, state.epoch_loss + loss
            state.epoch_seconds += time.monotonic() - clock
            if is_epoch_end:
                try:
                    self._end_epoch(state)
                except NotFinite:
                    self._fall_back(good, state.step)
            clock = time.monotonic()
            patience = write_seconds / _CHECKPOINT_SHARE if is_epoch_end else _CHECKPOINT_SECONDS
            if clock - taken >= patience:
                state.scaler = self.scaler.state_dict()
                untried, taken = Checkpoint.take(self.network, self.optimiser, state), clock
        self.network.eval()
        return state.log

    def _fall_back(self, good: Checkpoint, step: int) -> NoReturn:
        kept = good.restore(self.network, self.optimiser).step
        raise Diverged(f"training reached NaN after step {step}, and went back to step {kept}")

    def _batches(self, first: int) -> Iterator[list[tuple[Picture, Pool]]]:
        schedule = self.schedule
        for epoch in range(first // schedule.steps_per_epoch, schedule.epochs):
            shown = self.arm.epoch(self.data.training_items, epoch, self.recipe.mirror)
            skipped = max(0, first - epoch * schedule.steps_per_epoch) * schedule.batch_size
            for start in range(skipped, len(shown), schedule.batch_size):
                yield shown[start : start + schedule.batch_size]

    def _fetch(self, batch: list[tuple[Picture, Pool]]) -> tuple[list[Fetched], int]:
        mine = [
            (picture, pool, self.inputs.fetch(picture, pool)) for picture, pool in my_share(batch)
        ]
        return mine, len(batch)

    def loss(self, part: list[Fetched]) -> torch.Tensor:
        self.network.train()
        # Frozen features stay in full precision, so that they equal the cached ones.
        with torch.autocast(
            self.device.type, self.precision, self.is_mixed and self.trains_backbone
        ):
            features = [self.inputs.features(fetched, pool) for _, pool, fetched in part]
        targets = [
            target(picture, own.frame, self.arm.augment_boxes, self.labels)
            for (picture, _, _), own in zip(part, features, strict=True)
        ]
        targets = [{key: value.to(self.device) for key, value in own.items()} for own in targets]
        with torch.autocast(self.device.type, self.precision, self.is_mixed):
            maps = stacked([self.detector.scaled(own.maps) for own in features])
            return self.detector.head.loss(maps, [own.frame.size for own in features], targets)

    def _step(self, step: int, batch: tuple[list[Fetched], int]) -> float:
        mine, batch_size = batch
        torch.manual_seed(hash((self.arm.seed, step, rank())))
        for group in self.optimiser.param_groups:
            group["lr"] = (
                self.schedule.learning_rate * self.schedule.rate_factor(step) * group["share"]
            )
        while (total := self._backward(mine, batch_size)) is None:
            self.parts *= 2
        if world_size() > 1:
            self._sum_over_processes(total)
        if total.isfinite():
            self.scaler.unscale_(self.optimiser)
            largest = 0.1 if self.detector.head.is_transformer else 35
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), largest, foreach=True)
            self.scaler.step(self.optimiser)
            self.scaler.update()
        return total.item()

    def _backward(self, mine: list[Fetched], batch_size: int) -> torch.Tensor | None:
        """This process's gradients and loss, or None if smaller parts might fit in memory."""
        self.optimiser.zero_grad()
        total = torch.zeros(1, device=self.device)
        try:
            for part in filter(None, (mine[i :: self.parts] for i in range(self.parts))):
                loss = self.loss(part) * len(part) / batch_size
                total += loss.detach()
                if loss.requires_grad:
                    self.scaler.scale(loss).backward()
        except torch.OutOfMemoryError:
            if self.parts >= len(mine):
                raise RotbenchError(TOO_LARGE) from None
            return None
        return total

    def _sum_over_processes(self, loss: torch.Tensor) -> None:
        weights = list(self.network.parameters())
        parts = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
        flat = torch.cat([loss, *(part.flatten() for part in parts)])
        distributed.all_reduce(flat)
        loss.copy_(flat[:1])
        for weight, summed in zip(
            weights, flat[1:].split([w.numel() for w in weights]), strict=True
        ):
            weight.grad = summed.view_as(weight)

    def _end_epoch(self, state: Progress) -> None:
        row = {
            "epoch": len(state.log) + 1,
            "loss": state.epoch_loss / self.schedule.steps_per_epoch,
        }
        scores = self._validate() if is_leader() else {}
        row |= {f"val_{name}": score for name, score in scores.items()}
        state.log.append(row | {"seconds": state.epoch_seconds})
        state.epoch_loss = state.epoch_seconds = 0.0

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        detector, items = self.detector, self.data.validation_items
        detector.forget()
        if self.trains_backbone:
            detector.backbone.forget()
        names = match_classes(detector.classes or (), self.data.validation.names)
        pool, detections = Pool(0.0, self.arm.pooled), []
        fetches = ahead(lambda item: self.inputs.fetch(Picture(item), pool), items)
        for item, fetched in zip(items, fetches, strict=True):
            features = self.inputs.features(fetched, pool)
            found = detector.detect_in(features.maps, features.frame.size)
            found = found.rescaled(features.frame.size, item.labelled.size)
            renamed = [names.get(name, "") for name in found.class_names.tolist()]
            detections.append(Detections(found.xyxy, found.scores, renamed))
        truth = replace(self.data.validation, samples=[item.labelled for item in items])
        return Evaluation(truth, detections).match().metrics()
