"""A detector in two parts, so that its feature maps can be pooled and shared."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from rotbench.detections import Detections
from rotbench.detector import Detector, rounded_up
from rotbench.errors import RotbenchError
from rotbench.geometry import Size
from rotbench.geometry.rotation import size_of
from rotbench.models.blend import PRETRAINED_SHARES, Blend
from rotbench.models.devices import (
    choose_device,
    hash_weights,
    make_fork_safe,
    staging_buffer,
    upload,
)
from rotbench.models.fast.fusion import fuse, isolate_views, with_fast_layers
from rotbench.models.layout import Layout
from rotbench.models.scaling import Scaling
from rotbench.system.files import fingerprint
from rotbench.system.threads import in_threads

Maps = list[Tensor]
"""One (N, C, H, W) tensor for each level."""
Target = dict[str, Tensor]
"""`boxes` as xyxy in pixels, and `labels` from 0."""
Found = tuple[Tensor, Tensor, Tensor]
"""(N, 4) boxes as xyxy in pixels, their scores, and their labels from 0."""

_BACKBONE_CACHES = ("_fused", "_is_isolated", "_statistics", "identity")


class NotFinite(RotbenchError):
    """A network's output is NaN or infinite."""


@dataclass(frozen=True)
class Level:
    """A feature map whose cell i is centred on the coordinate `stride * i + offset`."""

    channels: int
    stride: int
    offset: float


@dataclass(frozen=True)
class Preprocessing:
    """Images are fitted within `long_side` by `short_side`, and padded to `multiple`."""

    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)
    short_side: int = 800
    long_side: int = 1333
    multiple: int = 32
    least_size: Sequence[int] = (0, 0)
    """The width and height to which a smaller image is padded."""

    def padded(self, size: Size) -> Size:
        width, height = map(max, size, self.least_size, strict=True)
        return rounded_up((width, height), self.multiple)

    def layout(self, sizes: Sequence[Size], device: torch.device) -> Layout:
        return Layout(tuple(sizes), tuple(map(self.padded, sizes)), device)


class Backbone(nn.Module):
    """From `uint8` images to feature maps. Its BatchNorm statistics never change."""

    def __init__(
        self,
        network: nn.Module,
        preprocessing: Preprocessing,
        *,
        stages: slice = slice(None),
        is_convolutional: bool = True,
        can_fuse: bool = True,
    ) -> None:
        super().__init__()
        self.network, self.preprocessing = network.eval().requires_grad_(False), preprocessing
        self.stages, self.can_fuse, self.precision = stages, can_fuse, torch.float32
        side = 64
        maps = self._maps(network, torch.zeros(1, 3, side, side, device=self.device))
        strides = [side // level.shape[-1] for level in maps]
        # A strided convolution centres its cell on a pixel; a patch covers a whole block.
        self.levels = [
            Level(level.shape[1], stride, 0.5 if is_convolutional else stride / 2)
            for level, stride in zip(maps, strides, strict=True)
        ]

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def clear_caches(self) -> None:
        """Drop what was derived from the weights, once they have changed or moved."""
        for name in _BACKBONE_CACHES:
            self.__dict__.pop(name, None)

    def __getstate__(self) -> dict[str, Any]:
        """Without the caches, whose packed weights cannot be pickled or copied."""
        return {key: value for key, value in vars(self).items() if key not in _BACKBONE_CACHES}

    def in_precision(self, precision: torch.dtype) -> Self:
        """The same weights, run in another type. Its maps are float32 all the same."""
        if precision == self.precision:
            return self
        twin = copy(self)
        twin.precision = precision
        return twin

    @cached_property
    def identity(self) -> str:
        """Equal for backbones that give equal maps."""
        steps = self.preprocessing
        epsilons = [getattr(module, "eps", None) for module in self.network.modules()]
        inputs = list(steps.mean), list(steps.std), steps.padded((1, 1)), self.precision
        return fingerprint(hash_weights(self.network), self.levels, epsilons, inputs)

    @cached_property
    def _fused(self) -> nn.Module:
        if self.can_fuse:
            return fuse(self.network, self.precision)
        return with_fast_layers(self.network) if self.precision == torch.float32 else self.network

    @cached_property
    def _is_isolated(self) -> bool:
        return self.can_fuse and isolate_views(self._fused)

    @property
    def mixes_sizes(self) -> bool:
        """Whether images of unlike padded sizes can share a batch with no effect on their maps."""
        return not torch.is_grad_enabled() and self._is_isolated

    @cached_property
    def _statistics(self) -> Tensor:
        steps = self.preprocessing
        return torch.tensor([steps.mean, steps.std], device=self.device) * 255

    def padded(self, size: Size) -> Size:
        return self.preprocessing.padded(size)

    def forward(self, images: Sequence[np.ndarray]) -> Maps:
        """The maps of (H, W, 3) images on one canvas. Unlike padded sizes need `mixes_sizes`."""
        make_fork_safe()
        layout = self.preprocessing.layout(list(map(size_of, images)), self.device)
        assert not layout.is_mixed or self.mixes_sizes
        batch = self._normalised(images, layout).permute(0, 3, 1, 2)
        network = self.network if torch.is_grad_enabled() else self._fused
        is_full = self.precision == torch.float32
        precision = nullcontext() if is_full else torch.autocast(self.device.type, self.precision)
        with precision, layout.isolated():
            return [level.float() for level in self._maps(network, batch)]

    def maps_of_each(self, images: Sequence[np.ndarray]) -> list[Maps]:
        """The maps that each image has alone, from one batch."""
        layout = self.preprocessing.layout(list(map(size_of, images)), self.device)
        maps = self(images)
        return [[layout.of_view(level, index) for level in maps] for index in range(len(images))]

    def _normalised(self, images: Sequence[np.ndarray], layout: Layout) -> Tensor:
        """(N, H, W, 3) with zeros for padding, from one copy to the device."""
        width, height = layout.canvas
        shape = len(images), height, width, 3
        staged = staging_buffer(torch.empty(shape, dtype=torch.uint8), self.device)
        canvases = staged.numpy()

        def place(index: int) -> None:
            image = images[index]
            canvases[index, : image.shape[0], : image.shape[1]] = image

        in_threads(place, range(len(images)))
        mean, std = self._statistics
        batch = upload(staged, self.device).float().sub_(mean).div_(std)
        if set(layout.sizes) == {layout.canvas}:
            return batch
        return batch.masked_fill_(layout.is_past_image()[..., None], 0)

    def _maps(self, network: nn.Module, batch: Tensor) -> Maps:
        maps = network(batch)
        maps = getattr(maps, "feature_maps", maps)
        return list(maps.values() if isinstance(maps, dict) else maps)[self.stages]


class Head(nn.Module, ABC):
    """Everything after the backbone: the neck, the detection head and its losses."""

    is_transformer = False

    @abstractmethod
    def detect(self, maps: Maps, size: Size, limit: int) -> Found:
        """For the one image of `size`. Threads share a head, so it keeps nothing between calls."""

    def detect_batch(self, views: Sequence[Maps], layout: Layout, limit: int) -> list[Found]:
        """`detect` for each view's maps. A head that can take them all at once overrides this."""
        pairs = zip(views, layout.sizes, strict=True)
        return [self.detect(maps, size, limit) for maps, size in pairs]

    @abstractmethod
    def loss(self, maps: Maps, sizes: list[Size], targets: list[Target]) -> Tensor:
        """The training loss of a batch."""


class SplitDetector(Detector):
    """A backbone and a head. `labels` names each output, with "" for one that is no class."""

    backbone: Backbone
    blend: Blend | None = None

    def __init__(
        self,
        name: str,
        backbone: Backbone,
        head: Head,
        labels: Sequence[str],
        architecture: dict[str, Any],
    ) -> None:
        self.name, self.backbone, self.head = name, backbone, head.eval()
        self.labels, self.architecture = list(labels), architecture
        self.classes = tuple(filter(None, labels))
        self.scalings = [Scaling(level.channels) for level in backbone.levels]
        head.add_module("scalings", nn.ModuleList(self.scalings))
        self.network = nn.ModuleDict({"backbone": backbone, "head": head})

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        steps = self.backbone.preprocessing
        sides = steps.short_side, steps.long_side
        return fingerprint(self.backbone.identity, hash_weights(self.head), self.labels, sides)

    @property
    def device(self) -> str:  # type: ignore[override]
        return str(self.backbone.device)

    def to(self, device: str | None) -> Self:
        self.network.to(choose_device(device))
        self.backbone.clear_caches()
        self.clear_caches()
        return self

    def configured(self, max_detections: int | None = None, precision: str = "float32") -> Self:
        twin = super().configured(max_detections, precision)
        twin.backbone = self.backbone.in_precision(getattr(torch, precision))
        return twin

    def add_blend(self, shares: Sequence[float] = PRETRAINED_SHARES) -> Blend:
        """Let the head pool by a blend from now on, in place of the plain maximum."""
        self.blend = Blend([level.channels for level in self.backbone.levels], shares)
        self.head.add_module("blend", self.blend.to(self.backbone.device))
        return self.blend

    def remove_blend(self) -> None:
        if self.blend:
            self.blend = None
            del self.head.blend

    def clear_caches(self) -> None:
        """Drop what was derived from the head's weights, once they have changed or moved."""
        self.__dict__.pop("fast_head", None)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "fast_head"}

    @cached_property
    def fast_head(self) -> Head:
        return with_fast_layers(self.head)

    def head_input(self, maps: Maps) -> Maps:
        """One image's pooled maps as the head takes them."""
        levels = zip(self.scalings, self.blended(maps), strict=True)
        return [scaling(level) for scaling, level in levels]

    def blended(self, maps: Maps) -> Maps:
        if self.blend is None:
            return maps
        # A lone view is its own mean and maximum.
        return self.blend([level.expand(3, -1, -1, -1) for level in maps])

    def scale(self, size: Size) -> float:
        steps = self.backbone.preprocessing
        return min(steps.short_side / min(size), steps.long_side / max(size))

    @torch.no_grad()
    def detect(self, image: np.ndarray) -> Detections:
        return self.detect_in([self.backbone([image])], [size_of(image)])[0]

    @torch.no_grad()
    def detect_in(self, views: Sequence[Maps], sizes: Sequence[Size]) -> list[Detections]:
        """What the head finds in the maps of each of these views, read back at once."""
        layout = self.backbone.preprocessing.layout(sizes, self.backbone.device)
        inputs = list(map(self.head_input, views))
        found = self.fast_head.detect_batch(inputs, layout, self.max_detections)
        columns = [torch.cat(column).float() for column in zip(*found, strict=True)]
        table = torch.column_stack(columns).cpu().numpy()
        if not np.isfinite(table).all():
            raise NotFinite(f"{self.name}: its output is NaN; are its weights damaged?")
        names = np.array(self.labels)[table[:, 5].astype(int)]
        results, end = [], 0
        for _, scores, _ in found:
            start, end = end, end + len(scores)
            rows = start + np.flatnonzero(names[start:end] != "")
            results.append(Detections(table[rows, :4], table[rows, 4], names[rows]))
        return results
