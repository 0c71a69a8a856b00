"""What a transformers image processor does to pixels, read from its settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rotbench.errors import RotbenchError, first_line
from rotbench.geometry import Size

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_NO_LIMIT = 8192
_RT_DETR_TYPES = ("rt_detr", "rt_detr_v2", "d_fine", "deimv2")
_RT_DETR_DEFAULTS = {"do_normalize": False, "size": {"height": 640, "width": 640}}


@dataclass(frozen=True)
class Processing:
    """Pixels over 255, less `mean`, over `std`, on an image fitted within the two sides."""

    mean: tuple[float, ...] = _IMAGENET[0]
    std: tuple[float, ...] = _IMAGENET[1]
    short_side: int = 800
    long_side: int = 1333
    stretches_to: Size | None = None
    """The width and height to which the processor itself would stretch every image."""
    resizes: bool = True
    pads_to: Size = (0, 0)
    """The width and height to which it pads a smaller image."""

    @classmethod
    def of(cls, processor: Any, model_type: str | None = None) -> Self:
        """From a processor, or the contents of its JSON file. `model_type` gives the defaults."""
        try:
            settings = processor if isinstance(processor, Mapping) else processor.to_dict()
            if model_type in _RT_DETR_TYPES:
                settings = {**_RT_DETR_DEFAULTS, **settings}
            mean, std = _statistics(settings)
            resizes = settings.get("do_resize") is not False
            return cls(mean, std, *_sides(settings), resizes, _padded_size(settings))
        except (AttributeError, KeyError, TypeError, ValueError, ZeroDivisionError) as error:
            raise RotbenchError(
                f"processor: expected an image processor of transformers: {first_line(error)}"
            ) from None

    def scale(self, size: Size) -> float:
        """The processor's own scale for an image of `size`, but the same along both sides."""
        if not self.resizes:
            return 1.0
        return min(self.short_side / min(size), self.long_side / max(size))

    def batch(self, image: np.ndarray) -> np.ndarray:
        """From an (H, W, 3) `uint8` image to a (1, 3, H, W) float32 array."""
        mean, std = np.array([self.mean, self.std], np.float32) * 255
        return np.ascontiguousarray(((image - mean) / std).transpose(2, 0, 1)[None])


def _statistics(settings: Mapping[str, Any]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    mean, std = (
        settings.get("image_mean") or _IMAGENET[0],
        settings.get("image_std") or _IMAGENET[1],
    )
    if settings.get("do_normalize") is False:
        mean, std = 0, 1
    factor = 1 if settings.get("do_rescale") is False else settings.get("rescale_factor", 1 / 255)
    mean, std = (np.broadcast_to(values, 3) / (255 * factor) for values in (mean, std))
    return tuple(mean.round(9).tolist()), tuple(std.round(9).tolist())


def _padded_size(settings: Mapping[str, Any]) -> Size:
    if settings.get("do_pad") is False or not settings.get("pad_size"):
        return 0, 0
    size = dict(settings["pad_size"])
    return int(size["width"]), int(size["height"])


def _sides(settings: Mapping[str, Any]) -> tuple[int, int, Size | None]:
    size = settings.get("size") or 800
    if isinstance(size, int):
        return size, settings.get("max_size") or 1333, None
    sides = {key: int(side) for key, side in dict(size).items() if side}
    short, long = min(sides.values()), max(sides.values())
    if "height" in sides:
        return short, long, (sides["width"], sides["height"])
    return short, _NO_LIMIT if list(sides) == ["shortest_edge"] else long, None
