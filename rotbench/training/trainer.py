"""Several arms' training, from one pass of the backbone over the views."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from rotbench.datasets.names import match_classes
from rotbench.detector import TrainingRecord
from rotbench.errors import RotbenchError
from rotbench.evaluation.staging import Staging
from rotbench.geometry import Size
from rotbench.images import scaled_size
from rotbench.methods import make_method
from rotbench.methods.feature_pooling import offsets_of, trained_offsets
from rotbench.methods.pooled_view import OWN_VIEW, PooledView
from rotbench.methods.tta import Tta
from rotbench.models.blend import MAXIMUM_SHARES, NEW_HEAD_SHARES, PRETRAINED_SHARES
from rotbench.models.description import WEIGHTS, read_photo_marks
from rotbench.models.scaling import Moments, moments
from rotbench.models.split import SplitDetector
from rotbench.system.processes import barrier
from rotbench.training.angles import AnglePlan, Example
from rotbench.training.cache import FeatureCache
from rotbench.training.checkpoint import Progress
from rotbench.training.estimate import duration, estimate_seconds
from rotbench.training.holdout import Division
from rotbench.training.inputs import Inputs
from rotbench.training.labels import Labeller
from rotbench.training.loop import Loop
from rotbench.training.recipes import Schedule
from rotbench.training.settings import Arm, Training
from rotbench.training.start import Novelty, Start
from rotbench.training.step import Stepper
from rotbench.training.uprightness import Uprightness
from rotbench.training.validation import validate

log = logging.getLogger(__name__)

_SCALING_IMAGES = 24


def trained_method_offsets(name: str) -> tuple[float, ...]:
    """The views that a head for this method pools. A method that needs no head is refused."""
    method = make_method(name)
    if not isinstance(method, Tta) or "tuned" in name:
        raise RotbenchError(f"{name} needs no training: train a head for vanilla or oursN")
    return offsets_of(method)


class Trainer:
    def __init__(
        self, training: Training, staging: Staging, photos: Division, arms: Sequence[Arm]
    ) -> None:
        self.training, self.staging, self.photos = training, staging, photos
        self.samples = photos.training.samples
        self.start = Start(training, photos.training)
        self.first = first = self.start.detector(seed=0)
        self.cache = None
        if not training.train_backbone:
            self.cache = FeatureCache(training.cache, training.cache_gb)
        self._uprightness = Uprightness(first, self.samples, self.cache)
        self._blend = self._uprightness.blend

        self.plan, canvas = AnglePlan(staging, training.mirror), self._usual_canvas()
        self.images = self.plan.images(self.samples)
        self.schedule = Schedule.of(training, first, self.start.novelty, self.images, canvas)
        affordable = self._affordable_angles(arms, canvas)
        # A GPU computes features about as fast as a disk reads them. So there the cache never
        # costs a photo its angles, and is filled only if it can hold them all.
        is_cpu = first.device == "cpu"
        is_fixed = training.fixed_angles or training.is_1x or photos.training.rotated
        if not (is_fixed or staging.angles.fixed):
            limit = affordable if is_cpu else 0
            self.plan = self.plan.with_new_angles(self.images, self.schedule.epochs, limit)
        self._fits_cache = affordable >= max(1, self.plan.angles)
        self._fills_cache = self.cache is not None and (is_cpu or self._fits_cache)
        self._settings = self._shared_settings()

    def settings_of(self, arm: Arm) -> dict[str, Any]:
        """All that decides an arm's weights, in plain values."""
        own = {name: value for name, value in asdict(arm).items() if name != "out"}
        return self._settings | own | {"pooling": "blend" if self._view(arm).blend else "max"}

    def prepare(self, arms: Sequence[Arm]) -> None:
        """Say what was chosen and how long it will take, and cache every feature it will need."""
        log.info(self._choices(arms))
        stepper, score = self._stepper(self.first), self._uprightness
        missing = stepper.inputs.missing(self._all_examples(arms)) if self._fills_cache else []
        needs_fit = not score.recall() and any(self._view(arm).blend for arm in arms)
        example = self._epoch(arms[-1], 0)[0]
        if stepper.trains_backbone:
            example = replace(example, view=replace(example.view, blend=None))
        seconds = estimate_seconds(
            stepper,
            example,
            missing,
            extra_passes=score.passes if needs_fit else 0,
            images=len(arms) * self.schedule.epochs * self.images,
            cached=self._fits_cache,
        )
        if seconds:
            log.info("Training will take about %s.", duration(seconds))
        self.first.network.zero_grad()
        if needs_fit:
            score.fit()
        if missing:
            stepper.inputs.fill(missing)
        barrier()

    def starting_detector(self, arm: Arm) -> SplitDetector:
        """With its input suited to the arm's pooling, and its record set."""
        detector, view = self.start.detector(arm.seed), self._view(arm)
        is_new = self.start.novelty is Novelty.HEAD
        known = PooledView(0.0, trained_offsets(detector), detector.blend and self._blend)
        # A new blend starts at what the head knows: the view's own maps, or their maximum.
        shares = PRETRAINED_SHARES if known.offsets == OWN_VIEW else MAXIMUM_SHARES
        is_suited = view == known or bool(view.blend and known.offsets in (OWN_VIEW, view.offsets))
        expected = None if is_new or is_suited else self._moments(detector, arm, known)
        if not view.blend:
            detector.remove_blend()
        elif not detector.blend:
            blend = detector.add_blend(NEW_HEAD_SHARES if is_new else shares)
            blend.uprightness.copy_(self._blend.uprightness)
        if is_new or expected:
            for level, actual in enumerate(self._moments(detector, arm, view)):
                detector.scalings[level].adapt(actual, expected[level] if expected else None)
        earlier = detector.training.photo_marks if detector.training else frozenset()
        detector.training = TrainingRecord(
            arm.method, self.staging.boxes, earlier | self.photos.marks
        )
        return detector

    def run(self, arm: Arm, detector: SplitDetector, checkpoint: Path) -> Progress:
        stepper, held = self._stepper(detector), self.photos.validation
        validator = partial(validate, stepper.inputs, held, self._validation(arm)) if held else None
        is_pretrained = self.start.novelty is Novelty.NONE
        examples = partial(self._epoch, arm)
        loop = Loop(arm, stepper, examples, validator, self.photos.chooses_weights, is_pretrained)
        return loop.run(checkpoint)

    def trained_detector(self, arm: Arm) -> SplitDetector:
        """From a finished arm's folder, even if its architecture cannot be built from there."""
        detector = self.start.detector(arm.seed)
        detector.remove_blend()
        if self._view(arm).blend:
            detector.add_blend()
        detector.network.load_state_dict(load_file(arm.out / WEIGHTS))
        detector.training = TrainingRecord(
            arm.method, self.staging.boxes, read_photo_marks(arm.out)
        )
        return detector.to(self.start.device)

    def _view(self, arm: Arm) -> PooledView:
        offsets = trained_method_offsets(arm.method)
        # A blend needs the view's own features among the pooled ones.
        blends = self.training.blends and offsets != OWN_VIEW and 0 in offsets
        return PooledView(0.0, offsets, self._blend if blends else None)

    def _epoch(self, arm: Arm, number: int) -> list[Example]:
        return self.plan.epoch(self.samples, arm, self._view(arm), number)

    def _validation(self, arm: Arm) -> list[Example]:
        held = self.photos.validation
        if held is None:
            return []
        return self.plan.validation(held.samples, self._view(arm), len(self.samples))

    def _all_examples(self, arms: Sequence[Arm]) -> Iterator[Example]:
        for arm in arms:
            yield from self._validation(arm)
            is_cyclic = self.plan.angles and arm.augment == 1
            for number in range(self.plan.angles if is_cyclic else self.schedule.epochs):
                yield from self._epoch(arm, number)

    def _stepper(self, detector: SplitDetector) -> Stepper:
        names = self.photos.training.names
        slots = match_classes(names, detector.labels)
        # A class with no slot has no objects in the training split.
        labels = [detector.labels.index(slots[name]) if name in slots else -1 for name in names]
        labeller = Labeller(self.staging, labels)
        return Stepper(self._inputs(detector), labeller, self.schedule, self.training.accumulate)

    def _inputs(self, detector: SplitDetector) -> Inputs:
        return Inputs(detector, self.staging, self.cache, self._uprightness.key)

    @torch.no_grad()
    def _moments(self, detector: SplitDetector, arm: Arm, view: PooledView) -> list[Moments]:
        """Of each level, as the detector would blend the features of a few examples."""
        inputs, maps = self._inputs(detector), []
        for example in self._epoch(arm, 0)[:_SCALING_IMAGES]:
            example = replace(example, view=replace(view, angle=example.view.angle))
            [features] = inputs.features([(example, inputs.fetch(example))])
            maps.append(detector.blended(features.maps))
        return [moments(list(level)) for level in zip(*maps, strict=True)]

    def _usual_canvas(self) -> Size:
        """The size of a middling photo, at a middling angle, as the backbone gets it."""
        sample = sorted(self.samples, key=lambda s: math.prod(s.size))[len(self.samples) // 2]
        angle = 0 if sample.angle is not None or self.staging.angles.fixed == (0,) else 20
        rotation = self.staging.rotation(sample, angle)
        return scaled_size(
            rotation.size, self.first.scale(self.staging.scaled_by(sample, rotation))
        )

    def _affordable_angles(self, arms: Sequence[Arm], canvas: Size) -> int:
        """How many angles of every photo fit in the cache's budget."""
        if self.cache is None:
            return 0
        levels = self.first.backbone.levels
        area = np.prod(self.first.backbone.padded(canvas))
        map_bytes = 2 * area * sum(level.channels / level.stride**2 for level in levels)
        maps = sum(3 if view.blend else 1 for view in set(map(self._view, arms)))
        return int(self.cache.budget_bytes / (len(self.samples) * maps * map_bytes))

    def _shared_settings(self) -> dict[str, Any]:
        training, photos = self.training, self.photos
        return {
            "start": self.first.name,
            "start_weights": self.first.fingerprint,
            "size": self.start.size,
            "train_backbone": training.train_backbone,
            "dataset": photos.training.annotation_hash(),
            "image files": photos.training.identity(),
            "images": self.images,
            "validation": photos.validation and photos.validation.identity(),
            **asdict(self.staging),
            "recipe": training.recipe,
            "mirror": training.mirror,
            "accumulate": training.accumulate,
            "angles_a_photo": self.plan.angles or None,
            **asdict(self.schedule),
        }

    def _choices(self, arms: Sequence[Arm]) -> str:
        schedule, steps = self.schedule, self.first.backbone.preprocessing
        head = self.start.novelty.value
        if self.start.novelty is Novelty.HEAD:
            shape = self.first.architecture["shape"]
            depth = f", depth {shape['depth']}" if shape["depth"] else ""
            head += " of width {}{} and strides {}:{}".format(
                shape["width"], depth, *shape["strides"]
            )
        size = self.start.size or f"{steps.short_side} to {steps.long_side}"
        angles = f" through {self.plan.angles} angles each" if self.plan.angles else ""
        return (
            f"Training {self.first.name} for {', '.join(dict.fromkeys(a.method for a in arms))} "
            f"on {self.first.device}, from {head}, at size {size}: {schedule.epochs} epochs "
            f"({schedule.steps} steps) of {self.images} images{angles}; {self.photos.description}."
        )
