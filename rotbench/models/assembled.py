"""`HEAD:BACKBONE`: a new head on a pretrained backbone."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple

from rotbench.errors import RotbenchError
from rotbench.models.backbones import STRIDES, build_backbone
from rotbench.models.heads import HeadShape, atss, fsaf, stock, yolof
from rotbench.models.split import Head, Level, Preprocessing, SplitDetector


def _deformable_detr(levels: list[Level], classes: int, shape: HeadShape) -> Head:
    from rotbench.models.heads.detr import deformable_detr

    return deformable_detr(levels, classes, shape)


class HeadKind(NamedTuple):
    build: Callable[[list[Level], int, HeadShape], Head]
    """From the backbone's levels, the number of classes and a shape."""
    strides: tuple[int, int]
    """The usual finest and coarsest. If they are equal, it can have no others."""


HEADS = {
    "fasterrcnn": HeadKind(stock.faster_rcnn, (4, 64)),
    "retinanet": HeadKind(stock.retinanet, (8, 128)),
    "fcos": HeadKind(stock.fcos, (8, 128)),
    "atss": HeadKind(atss.Atss, (8, 128)),
    "fsaf": HeadKind(fsaf.Fsaf, (8, 128)),
    "yolof": HeadKind(yolof.Yolof, (32, 32)),
    "deformable_detr": HeadKind(_deformable_detr, (8, 64)),
}


def describe(model: str, shape: HeadShape) -> dict[str, Any]:
    """The architecture that `HEAD:BACKBONE` names."""
    head, _, backbone = model.partition(":")
    if head not in HEADS:
        raise RotbenchError(f"head: expected one of {', '.join(HEADS)}, got {head!r}")
    usual = HEADS[head].strides
    finest, coarsest = usual if usual[0] == usual[1] else shape.strides or usual
    if finest not in STRIDES or coarsest not in (32, 64, 128) or shape.width % 64:
        raise RotbenchError(
            "a head's strides run from 4, 8, 16 or 32 to 32, 64 or 128, "
            "and its width is a multiple of 64"
        )
    sizes = asdict(shape) | {"strides": [finest, coarsest]}
    return {"source": "rotbench", "head": head, "backbone": backbone, "shape": sizes}


def build(
    architecture: dict[str, Any], labels: list[str], steps: Preprocessing, pretrained: bool = False
) -> SplitDetector:
    """The architecture with a random head."""
    shape = HeadShape(**architecture["shape"])
    backbone = build_backbone(architecture["backbone"], shape.all_strides[0], steps, pretrained)
    head = HEADS[architecture["head"]].build(backbone.levels, len(labels), shape)
    name = f"{architecture['head']}:{architecture['backbone']}"
    return SplitDetector(name, backbone, head, labels, architecture)
