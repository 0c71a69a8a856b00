"""Faster R-CNN's inference for a whole batch at once.

torchvision loops over the images, and waits for the device nine times for each. Here every view
keeps the same number of proposals, and a score of minus infinity marks those that it would drop.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torchvision import ops

from rotbench.models.fast.bilinear import align_batch
from rotbench.models.layout import Layout
from rotbench.models.split import Found, Maps

# Suppression mostly settles within this many rounds, and asking whether it has costs a wait.
_ROUNDS_A_CHECK = 24
_LEAST_SIDE = 1e-2


def propose(rpn: Any, features: Maps, layout: Layout) -> tuple[Tensor, Tensor]:
    """Each view's (N, K, 4) proposals as xyxy in pixels, and which (N, K) of them are real."""
    generator = rpn.anchor_generator
    generator.set_cell_anchors(torch.float32, layout.device)
    by_level = [
        _best_anchors(logits, deltas, shapes, layout, rpn.pre_nms_top_n())
        for logits, deltas, shapes in zip(*rpn.head(features), generator.cell_anchors, strict=True)
    ]
    count = max(logits.shape[1] for logits, _ in by_level)
    logits = torch.stack([_filled(own, count, -torch.inf) for own, _ in by_level], dim=1)
    rows = torch.stack([_filled(own, count, 0) for _, own in by_level], dim=1)
    boxes = _decode(rpn.box_coder, rows[..., :4], rows[..., 4:])
    boxes = boxes.clamp(min=0).minimum(layout.sides.repeat(1, 2)[:, None, None])
    is_real = (boxes[..., 2:] - boxes[..., :2] >= rpn.min_size).all(dim=-1)
    is_real &= (logits > -torch.inf) & (logits.sigmoid() >= rpn.score_thresh)
    is_kept = survivors(boxes.flatten(0, 1), is_real.flatten(0, 1), rpn.nms_thresh)
    logits = logits.flatten(1).where(is_kept.view(len(logits), -1), -torch.inf)
    logits, best = logits.topk(min(rpn.post_nms_top_n(), logits.shape[1]))
    is_real = logits > -torch.inf
    boxes = boxes.flatten(1, 2).take_along_dim(best[..., None], dim=1)
    return boxes.where(is_real[..., None], 0), is_real


def _best_anchors(
    logits: Tensor, deltas: Tensor, shapes: Tensor, layout: Layout, count: int
) -> tuple[Tensor, Tensor]:
    """One level's best (N, K) logits, and as (N, K, 8) their deltas and their anchors."""
    views, per_cell, _, columns = logits.shape
    cells = layout.cells(layout.stride_of(logits))
    if layout.is_mixed:
        logits = logits.masked_fill(layout.is_past_padding(logits), -torch.inf)
    logits = logits.permute(0, 2, 3, 1).flatten(1)
    logits, best = logits.topk(min(count, logits.shape[1]))
    deltas = deltas.permute(0, 2, 3, 1).reshape(views, -1, 4).take_along_dim(best[..., None], dim=1)
    cell = best // per_cell
    # torchvision spaces anchors by a view's size over its cells, which is not always the stride.
    spacing = layout.padded_sides // cells
    centres = torch.stack([cell % columns, cell // columns], dim=2) * spacing[:, None]
    return logits, torch.cat([deltas, shapes[best % per_cell] + centres.repeat(1, 1, 2)], dim=2)


def _filled(values: Tensor, count: int, filler: float) -> Tensor:
    """Lengthened to `count` in its second dimension."""
    margins = (0, 0) * (values.dim() - 2) + (0, count - values.shape[1])
    return functional.pad(values, margins, value=filler) if any(margins) else values


def _decode(coder: Any, deltas: Tensor, boxes: Tensor) -> Tensor:
    """torchvision's `BoxCoder.decode`, which copies two constants to the device on each call."""
    deltas = torch.stack([deltas[..., i] / weight for i, weight in enumerate(coder.weights)], -1)
    sides = boxes[..., 2:] - boxes[..., :2]
    centres = boxes[..., :2] + (deltas[..., :2] + 0.5) * sides
    halves = deltas[..., 2:].clamp(max=coder.bbox_xform_clip).exp() * sides / 2
    return torch.cat([centres - halves, centres + halves], dim=-1)


def survivors(boxes: Tensor, is_real: Tensor, iou: float) -> Tensor:
    """Which (G, K) are left by greedy non-maximum suppression in each group of (G, K, 4) boxes.

    A group is sorted, best first. A box stays if no better one that stays overlaps it, and
    repeating that rule settles on the greedy result: each round fixes one more box at least.
    """
    left, top, right, bottom = boxes.unbind(dim=2)
    shared = _overlaps(left, right).mul_(_overlaps(top, bottom))
    areas = (right - left) * (bottom - top)
    ious = shared.div_((areas[:, :, None] + areas[:, None]).sub_(shared))
    suppresses = ious.gt_(iou).triu_(1)
    kept = candidates = is_real[:, None].float()
    while True:
        for _ in range(_ROUNDS_A_CHECK):
            before, kept = kept, torch.baddbmm(candidates, kept, suppresses, alpha=-1).relu_()
        if torch.equal(kept, before):
            return kept[:, 0].bool()


def _overlaps(starts: Tensor, ends: Tensor) -> Tensor:
    """(G, K, K): the length that each pair of intervals shares."""
    first_end = torch.minimum(ends[:, :, None], ends[:, None])
    return first_end.sub_(torch.maximum(starts[:, :, None], starts[:, None])).relu_()


def classify(
    heads: Any, features: dict[str, Tensor], proposals: Tensor, is_real: Tensor, layout: Layout
) -> Tensor:
    """On the host, a row for each score over the floor: its box, score, label and view."""
    pooled = align_batch(heads.box_roi_pool, features, proposals, layout)
    logits, deltas = heads.box_predictor(heads.box_head(pooled))
    # Label 0 is the background.
    scores, deltas = logits.softmax(dim=1)[:, 1:], deltas.unflatten(1, (-1, 4))[:, 1:]
    rows, labels = ((scores > heads.score_thresh) & is_real.view(-1, 1)).nonzero().T
    boxes = _decode(heads.box_coder, deltas[rows, labels], proposals.flatten(0, 1)[rows])
    views = rows // proposals.shape[1]
    return torch.column_stack([boxes, scores[rows, labels], labels, views]).cpu()


def best_of_each_view(candidates: Tensor, layout: Layout, iou: float, limit: int) -> list[Found]:
    """From `classify`'s rows, which are few enough for the host to suppress."""
    found = []
    for view, (width, height) in enumerate(layout.sizes):
        own = candidates[candidates[:, 6] == view]
        boxes = ops.clip_boxes_to_image(own[:, :4], (height, width))
        large = ops.remove_small_boxes(boxes, _LEAST_SIDE)
        boxes, scores, labels = boxes[large], own[large, 4], own[large, 5].long()
        kept = ops.batched_nms(boxes, scores, labels, iou)[:limit]
        found.append((boxes[kept], scores[kept], labels[kept]))
    return found
