"""What the orientation probe looks at: DINOv2's features of a disc of the scene."""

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
# The last layer knows what things are; the earlier ones know more exactly how they lean.
_LAYERS = (8, 10, 12)
PATCHES, _PATCH_SIDE = 14, 14
SIDE = PATCHES * _PATCH_SIDE
FEATURES = 2 * len(_LAYERS) * 384
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_OFFSETS = np.arange(PATCHES) + 0.5 - PATCHES / 2
# Patches whose centre is on the disc. The others hold next to nothing, so they are not computed.
_IS_KEPT = (np.hypot(*np.meshgrid(_OFFSETS, _OFFSETS)) <= PATCHES / 2 - 0.2).ravel()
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
def describe(square: np.ndarray, device: str | None = None) -> np.ndarray:
    """The class token and the mean patch token of three layers, at each of four quarter turns."""
    model, positions = _encoder(device)
    pixels = (square / 255 - _MEAN) / _STD * _IS_ON_DISC[..., None]
    disc = torch.tensor(pixels, dtype=torch.float32, device=model.device).permute(2, 0, 1)
    turns = torch.stack([disc.rot90(quarters, (1, 2)) for quarters in range(4)])
    patches = (model.embeddings.patch_embeddings(turns) + positions[:, 1:])[:, _IS_KEPT]
    first = (model.embeddings.cls_token + positions[:, :1]).expand(4, -1, -1)
    hidden, parts = torch.cat([first, patches], dim=1), []
    for number, layer in enumerate(model.encoder.layer, 1):
        hidden = layer(hidden)
        if number in _LAYERS:
            tokens = torch.nn.functional.layer_norm(hidden, hidden.shape[-1:])
            parts += [tokens[:, 0], tokens[:, 1:].mean(dim=1)]
    return torch.cat(parts, dim=1).cpu().numpy()
