"""What the orientation probe looks at: DINOv2's features of a disc of the scene."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from rotbench.images import resize
from rotbench.models.devices import choose_device
from rotbench.models.fast.fusion import with_fast_layers

ENCODER = "facebook/dinov2-small"
WIDTH = 384
PATCHES, _PATCH_SIDE = 14, 14
SIDE = PATCHES * _PATCH_SIDE
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_OFFSETS = np.arange(PATCHES) + 0.5 - PATCHES / 2
# Patches whose centre is on the disc. The others hold next to nothing, so they are not computed.
_IS_KEPT = (np.hypot(*np.meshgrid(_OFFSETS, _OFFSETS)) <= PATCHES / 2 - 0.2).ravel()
PLACES = np.dstack(np.meshgrid(_OFFSETS, _OFFSETS)).reshape(-1, 2)[_IS_KEPT] / (PATCHES / 2)
"""(patches, 2): each patch's x and y from the disc's centre, in radii."""
_IS_ON_DISC = np.hypot(*np.meshgrid(*[np.arange(SIDE) + 0.5 - SIDE / 2] * 2)) <= SIDE / 2


def scene_square(image: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """The square round the largest disc about the content's centre, at the encoder's size.

    That disc looks the same whatever the canvas, so blank corners cannot give the angle away.
    """
    contour = outline.astype(np.float32)
    moments = cv2.moments(contour)
    x, y = moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]
    # A little inside the edge, which JPEG and resampling smear.
    radius = max(0.96 * cv2.pointPolygonTest(contour, (x, y), True), 1)
    side = round(2 * radius)
    square = cv2.getRectSubPix(image, (side, side), (x - 0.5, y - 0.5))
    return resize(square, (SIDE, SIDE))


@cache
def _encoder(device: str | None) -> tuple[Any, Tensor]:
    from transformers import AutoModel

    from rotbench.models.hub import load_pretrained

    model = load_pretrained(AutoModel, ENCODER).to(choose_device(device)).requires_grad_(False)
    blank = torch.zeros(1, 1 + PATCHES**2, model.config.hidden_size, device=model.device)
    model.encoder = with_fast_layers(model.encoder)
    return model, model.embeddings.interpolate_pos_encoding(blank, SIDE, SIDE)


@torch.no_grad()
def describe(squares: np.ndarray, layers: Sequence[int], device: str | None = None) -> np.ndarray:
    """(N, 1 + patches, layers, WIDTH): the class token and the patch tokens of these layers."""
    model, positions = _encoder(device)
    pixels = (squares / 255 - _MEAN) / _STD * _IS_ON_DISC[..., None]
    discs = torch.tensor(pixels, dtype=torch.float32, device=model.device).permute(0, 3, 1, 2)
    patches = (model.embeddings.patch_embeddings(discs) + positions[:, 1:])[:, _IS_KEPT]
    first = (model.embeddings.cls_token + positions[:, :1]).expand(len(discs), -1, -1)
    hidden, parts = torch.cat([first, patches], dim=1), []
    for number, layer in enumerate(model.encoder.layer[: max(layers)], 1):
        hidden = layer(hidden)
        if number in layers:
            parts.append(torch.nn.functional.layer_norm(hidden, hidden.shape[-1:]))
    return torch.stack(parts, dim=2).cpu().numpy()
