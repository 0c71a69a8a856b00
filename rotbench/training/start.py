"""The detector that training starts from."""

import re
from dataclasses import replace
from pathlib import Path

import torch

from rotbench.datasets.names import match_classes
from rotbench.errors import RotbenchError
from rotbench.models import assembled, load_detector
from rotbench.models.heads import HeadShape
from rotbench.models.load import is_new_head
from rotbench.models.runtimes import trained
from rotbench.models.split import Preprocessing, SplitDetector

_PER_CLASS = re.compile(
    r"box_predictor|classification_head\.cls_logits|class_labels_classifier|class_embed|classify\.1"
)


def starting_detector(
    model: str,
    classes: list[str],
    *,
    seed: int,
    size: int | None,
    shape: HeadShape,
    weights: Path | None,
    device: str | None,
) -> SplitDetector:
    """A new head, or a pretrained detector with a new classifier unless it knows every class."""
    torch.manual_seed(seed)
    if is_new_head(model):
        architecture = assembled.describe(model, shape)
        detector = assembled.build(architecture, classes, Preprocessing(), pretrained=True)
    else:
        if shape != HeadShape():
            raise RotbenchError(f"{model} has a head already; a head's shape is for HEAD:BACKBONE")
        loaded = load_detector(model, weights=weights, device="cpu")
        if not isinstance(loaded, SplitDetector):
            raise RotbenchError(f"{model} cannot be trained here: it has no backbone to split off")
        knows_all = set(match_classes(loaded.labels, classes).values()) == set(classes)
        detector = loaded if knows_all else _with_classes(loaded, classes)
    if size:
        steps = detector.backbone.preprocessing
        detector.backbone.preprocessing = replace(steps, short_side=size, long_side=size)
    return detector.to(device)


def _with_classes(old: SplitDetector, classes: list[str]) -> SplitDetector:
    new = trained.build(old.architecture, classes, old.backbone.preprocessing)
    kept = {
        key: value for key, value in old.network.state_dict().items() if not _PER_CLASS.search(key)
    }
    new.network.load_state_dict(new.network.state_dict() | kept)
    new.name, new.trained_for = old.name, old.trained_for
    return new
