"""transformers' DETR and Deformable DETR, from their input projections on."""

import re
import threading
from collections.abc import Sequence
from contextvars import ContextVar
from copy import copy, deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert
from transformers import DeformableDetrConfig, DeformableDetrForObjectDetection, ResNetConfig

from rotbench.geometry import Size
from rotbench.models.heads import HeadShape
from rotbench.models.heads.dense import PRIOR_LOGIT
from rotbench.models.heads.precision import give_float32
from rotbench.models.layout import Layout
from rotbench.models.split import Found, Head, Level, Maps, Preprocessing, Target

# The modules whose outputs become positions, or set the type in which positions are computed.
_GEOMETRY = (
    r"bbox_predictor|bbox_embed\.\d+|model\.(input_proj\.\d+|reference_points|enc_output_norm)"
    r"|.*\.sampling_offsets"
)
_given_maps: ContextVar[Maps] = ContextVar("maps")
_proposals_lock = threading.Lock()


class _GivenMaps(nn.Module):
    """Stands where the backbone was, and hands over maps that were computed elsewhere."""

    def forward(self, pixels: Tensor, mask: Tensor) -> list[tuple[Tensor, Tensor]]:
        maps = _given_maps.get()
        masks = (nn.functional.interpolate(mask[None].float(), m.shape[2:])[0].bool() for m in maps)
        return list(zip(maps, masks, strict=True))


def _masks_as_biases(module: nn.Module, inputs: Any, options: dict[str, Any]) -> Any:
    """transformers waits for the device to see if a mask hides anything, but not for a bias."""
    for name in ("attention_mask", "encoder_attention_mask"):
        mask = options.get(name)
        if mask is not None and not mask.is_cpu:
            options[name] = mask[:, None, None].float().log()
    return inputs, options


class DetrHead(Head):
    is_transformer = True

    def __init__(self, model: Any, steps: Preprocessing) -> None:
        super().__init__()
        model.model.backbone = _GivenMaps()
        self.model, self.steps = model, steps
        self.proposals = getattr(model.config, "two_stage_num_proposals", 0)
        for name, module in model.named_modules():
            if re.fullmatch(_GEOMETRY, name):
                give_float32(module)
        self.is_plain = model.config.model_type == "detr"
        if self.is_plain:
            for part in (model.model.encoder, model.model.decoder):
                part.register_forward_pre_hook(_masks_as_biases, with_kwargs=True)

    def _run(self, maps: Maps, layout: Layout, labels: list[Target] | None = None) -> Any:
        mask = ~layout.is_past_image()
        # The model reads only the shape, type and device of the pixels.
        pixels = torch.empty(1, device=mask.device).expand(len(mask), 3, *mask.shape[1:])
        run = partial(self.model, pixel_values=pixels, pixel_mask=mask, labels=labels)
        token = _given_maps.set(maps)
        try:
            if not getattr(self.model.config, "two_stage", False):
                return run()
            # A small image can have fewer cells than there are proposals to pick.
            cells = sum(level.shape[2] * level.shape[3] for level in maps)
            with _proposals_lock:
                self.model.config.two_stage_num_proposals = min(self.proposals, cells)
                return run()
        finally:
            _given_maps.reset(token)

    def detect(self, maps: Maps, size: Size, limit: int) -> Found:
        return self._detect(maps, self.steps.layout([size], maps[0].device), limit)[0]

    def detect_batch(self, views: Sequence[Maps], layout: Layout, limit: int) -> list[Found]:
        # Deformable DETR normalises over whole maps, and a processor's own padding is masked to
        # the nearest cell, so both would feel a larger canvas.
        if layout.is_mixed and not (self.is_plain and layout.sizes == layout.padded):
            return super().detect_batch(views, layout, limit)
        return self._detect(layout.stacked(views), layout, limit)

    def _detect(self, maps: Maps, layout: Layout, limit: int) -> list[Found]:
        outputs = self._run(maps, layout)
        logits, boxes = outputs.logits.float(), outputs.pred_boxes.float()
        boxes = box_convert(boxes, "cxcywh", "xyxy") * layout.sides.repeat(1, 2)[:, None]
        if self.is_plain:
            scores, labels = logits.softmax(dim=2)[..., :-1].max(dim=2)
        else:
            scores, best = logits.sigmoid().flatten(1).topk(min(limit, logits[0].numel()))
            boxes = boxes.take_along_dim((best // logits.shape[2])[..., None], dim=1)
            labels = best % logits.shape[2]
        return list(zip(boxes, scores, labels, strict=True))

    def loss(self, maps: Maps, sizes: list[Size], targets: list[Target]) -> Tensor:
        layout = self.steps.layout(sizes, maps[0].device)
        labels = [
            {
                "class_labels": target["labels"],
                "boxes": box_convert(target["boxes"], "xyxy", "cxcywh") / sides,
            }
            for target, sides in zip(targets, layout.sides.repeat(1, 2), strict=True)
        ]
        try:
            outputs = self._run(maps, layout, labels)
        except ValueError:
            # The matcher refuses NaN, which the training loop reports in its own words.
            if all(weight.abs().max() < 1e4 for weight in self.parameters()):
                raise
            return maps[0].new_tensor(torch.nan)
        if not getattr(self.model.config, "two_stage", False):
            return outputs.loss
        return outputs.loss + self._proposal_loss(outputs, labels)

    def _proposal_loss(self, outputs: Any, labels: list[Target]) -> Tensor:
        """transformers leaves the first stage untrained. It ranks proposals by class 0."""
        config = copy(self.model.config)
        config.auxiliary_loss = False
        objects = [label | {"class_labels": label["class_labels"] * 0} for label in labels]
        logits, boxes = outputs.enc_outputs_class, outputs.enc_outputs_coord_logits.sigmoid()
        return self.model.loss_function(logits, objects, logits.device, boxes, config)[0]


def deformable_detr(levels: list[Level], classes: int, shape: HeadShape) -> Head:
    """Two-stage, with box refinement."""
    count, depth, queries = len(levels), shape.depth or 6, round(300 * (shape.width / 256) ** 2)
    # Only there to tell the model its input channels; `DetrHead` discards it.
    stand_in = ResNetConfig(
        hidden_sizes=[level.channels for level in levels],
        depths=[1] * count,
        out_indices=list(range(1, count + 1)),
    )
    config = DeformableDetrConfig(
        backbone_config=stand_in,
        num_labels=classes,
        d_model=shape.width,
        encoder_layers=depth,
        decoder_layers=depth,
        encoder_ffn_dim=4 * shape.width,
        decoder_ffn_dim=4 * shape.width,
        num_feature_levels=len(shape.all_strides),
        num_queries=queries,
        two_stage_num_proposals=queries,
        two_stage=True,
        with_box_refine=True,
        auxiliary_loss=True,
    )
    model = DeformableDetrForObjectDetection(config)
    # transformers ties all layers' predictors together; refinement needs one for each.
    model.class_embed = nn.ModuleList(map(deepcopy, model.class_embed))
    model.bbox_embed = nn.ModuleList(map(deepcopy, model.bbox_embed))
    model.model.decoder.class_embed, model.model.decoder.bbox_embed = (
        model.class_embed,
        model.bbox_embed,
    )
    for scorer, locator in zip(model.class_embed, model.bbox_embed, strict=True):
        nn.init.constant_(scorer.bias, PRIOR_LOGIT)
        nn.init.zeros_(locator.layers[-1].weight)
    return DetrHead(model, Preprocessing())
