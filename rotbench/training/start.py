"""The detector that training starts from."""

import re
from copy import deepcopy
from dataclasses import replace
from enum import Enum

import torch

from rotbench.datasets import Dataset
from rotbench.datasets.names import match_classes
from rotbench.errors import RotbenchError
from rotbench.models import assembled, load_detector, saved
from rotbench.models.devices import choose_device
from rotbench.models.load import is_new_head
from rotbench.models.split import Preprocessing, SplitDetector
from rotbench.training.settings import HEAD_SHAPE, Training
from rotbench.training.sizing import size_new_head

_PER_CLASS = re.compile(
    r"box_predictor|classification_head\.cls_logits|class_labels_classifier|class_embed|classify\.1"
)


class Novelty(Enum):
    """What starts from random weights."""

    NONE = "its own weights"
    CLASSES = "a new classifier"
    HEAD = "a new head"


class Start:
    """A new head, or a pretrained detector with a new classifier unless it knows every class."""

    def __init__(self, training: Training, dataset: Dataset) -> None:
        self.classes, self.size = dataset.used_names(), training.size
        is_loaded = isinstance(training.model, SplitDetector)
        self.device = str(
            choose_device(training.device or (is_loaded and training.model.device) or None)
        )
        model = training.model
        if model is None:
            model = "fcos:resnet18" if self.device == "cpu" else "fcos:resnet50"
        if is_new_head(model):
            sizing = size_new_head(model, dataset, training, self.device == "cpu")
            training.refuse(["weights"], f"{model} starts from an ImageNet backbone")
            self.novelty, self.size = Novelty.HEAD, sizing.size
            architecture = assembled.describe(model, sizing.shape)
            self._template = assembled.build(architecture, self.classes, Preprocessing(), True)
            return
        training.refuse(HEAD_SHAPE, "the model has a head already; it is for HEAD:BACKBONE")
        loaded = load_detector(model, weights=training.weights, device="cpu")
        if not isinstance(loaded, SplitDetector):
            raise RotbenchError(
                f"{loaded.name} cannot be trained here: it has no backbone to split off"
            )
        knows_all = set(match_classes(loaded.labels, self.classes).values()) == set(self.classes)
        self.novelty, self._template = Novelty.NONE if knows_all else Novelty.CLASSES, loaded

    def detector(self, seed: int) -> SplitDetector:
        """A detector of its own for each arm, whose new weights depend on `seed`."""
        template = self._template
        if self.novelty is Novelty.NONE:
            detector = deepcopy(template)
        else:
            torch.manual_seed(seed)
            steps = template.backbone.preprocessing
            detector = saved.build(template.architecture, self.classes, steps)
            detector.name, detector.training = template.name, template.training
            if template.blend:
                detector.add_blend()
            kept = {
                key: value
                for key, value in template.network.state_dict().items()
                if key.startswith("backbone.")
                or (self.novelty is Novelty.CLASSES and not _PER_CLASS.search(key))
            }
            detector.network.load_state_dict(detector.network.state_dict() | kept)
        if self.size:
            steps = detector.backbone.preprocessing
            detector.backbone.preprocessing = replace(
                steps, short_side=self.size, long_side=self.size
            )
        return detector.to(self.device)
