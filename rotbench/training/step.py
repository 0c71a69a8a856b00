"""One optimiser step: mixed precision, accumulation, and gradients summed over processes."""

import torch
from torch import distributed

from rotbench.models.devices import TooLarge, upload
from rotbench.models.fast.onednn import has_onednn
from rotbench.system.processes import among_processes, world_size
from rotbench.training.angles import Example
from rotbench.training.inputs import Fetched, Inputs, stacked
from rotbench.training.labels import Labeller
from rotbench.training.recipes import Schedule

_BACKBONE_RATE_SHARE = 0.1
# A blend's shares are near 1, where a pretrained head's rate would hardly move them.
_BLEND_RATE_FACTOR, _MOST_BLEND_RATE = 10, 1e-3

Part = list[tuple[Example, Fetched]]


class Stepper:
    def __init__(self, inputs: Inputs, labeller: Labeller, schedule: Schedule, parts: int) -> None:
        self.inputs, self.labeller, self.schedule, self.parts = inputs, labeller, schedule, parts
        self.detector = detector = inputs.detector
        self.trains_backbone, self.device = inputs.cache is None, detector.backbone.device
        self.network = detector.network if self.trains_backbone else detector.head
        self.network.requires_grad_(True)

        rate, weights = schedule.learning_rate, dict(detector.head.named_parameters())
        shares = [weights.pop(name) for name in list(weights) if name.startswith("blend.")]
        blend_rate = max(rate, min(_BLEND_RATE_FACTOR * rate, _MOST_BLEND_RATE))
        groups = [
            {"params": list(weights.values()), "peak": rate},
            {"params": shares, "peak": blend_rate, "weight_decay": 0},
        ]
        if self.trains_backbone:
            share = _BACKBONE_RATE_SHARE if schedule.uses_adam else 1.0
            groups.append({"params": list(detector.backbone.parameters()), "peak": share * rate})
        self.optimiser = (
            torch.optim.AdamW(groups, weight_decay=0.05, fused=True)
            if schedule.uses_adam
            else torch.optim.SGD(groups, momentum=0.9, weight_decay=1e-4)
        )
        self.precision = _mixed_precision(self.device, detector.head.is_transformer)
        self.scaler = torch.amp.GradScaler(enabled=self.precision == torch.float16)

    def step(self, number: int, mine: Part, batch_size: int) -> float:
        """Train on this process's part of a batch, and return the whole batch's loss."""
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * self.schedule.rate_factor(number)
        while (total := self._backward(mine, batch_size)) is None:
            self.parts *= 2
        if world_size() > 1:
            self._sum_over_processes(total)
        if total.isfinite():
            self.scaler.unscale_(self.optimiser)
            largest = 0.1 if self.detector.head.is_transformer else 35
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), largest)
            self.scaler.step(self.optimiser)
            self.scaler.update()
        return total.item()

    def loss(self, part: Part) -> torch.Tensor:
        self.network.train()
        # Frozen features stay in full precision, so that they equal the cached ones.
        with self._autocast(self.trains_backbone and self.device.type == "cuda"):
            features = self.inputs.features(part)
        targets = []
        for (example, _), own in zip(part, features, strict=True):
            target = self.labeller.target(example, own.rotation)
            targets.append({key: upload(value, self.device) for key, value in target.items()})
        maps = stacked([self.detector.head_input(own.maps) for own in features])
        with self._autocast(True):
            return self.detector.head.loss(maps, [own.rotation.size for own in features], targets)

    def _autocast(self, is_wanted: bool) -> torch.autocast:
        return torch.autocast(self.device.type, self.precision, is_wanted and bool(self.precision))

    def _backward(self, mine: Part, batch_size: int) -> torch.Tensor | None:
        """This process's gradients and loss, or None if smaller parts might fit in memory."""
        self.optimiser.zero_grad()
        total = torch.zeros(1, device=self.device)
        # The scaler starts on first use, and a process with an empty share must start it too.
        self.scaler.scale(total)
        try:
            for first in range(min(self.parts, len(mine))):
                part = mine[first :: self.parts]
                loss = self.loss(part) * len(part) / batch_size
                total += loss.detach()
                if loss.requires_grad:
                    self.scaler.scale(loss).backward()
        except torch.OutOfMemoryError:
            if self.parts >= len(mine):
                raise TooLarge from None
            return None
        return total

    def _sum_over_processes(self, loss: torch.Tensor) -> None:
        weights = list(self.network.parameters())
        parts = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
        flat = torch.cat([loss, *(part.flatten() for part in parts)])
        with among_processes():
            distributed.all_reduce(flat)
        loss.copy_(flat[:1])
        for weight, summed in zip(
            weights, flat[1:].split([w.numel() for w in weights]), strict=True
        ):
            weight.grad = summed.view_as(weight)


def _mixed_precision(device: torch.device, is_transformer: bool) -> torch.dtype | None:
    if device.type == "cuda":
        has_range = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_range else torch.float16
    # A transformer's matrix products take half the time where the processor has the type.
    is_native = torch.cpu._is_avx512_bf16_supported() and has_onednn(torch.empty(0).bfloat16())
    return torch.bfloat16 if device.type == "cpu" and is_transformer and is_native else None
