"""Hugging Face detectors: the DETRs split for pooling, and any other as a black box."""

from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from transformers import AutoConfig, AutoImageProcessor, AutoModelForObjectDetection

from rotbench.detections import Detections
from rotbench.detector import Detector
from rotbench.errors import RotbenchError, first_line
from rotbench.models.devices import choose_device, hash_weights
from rotbench.models.heads.detr import DetrHead
from rotbench.models.hub import load_pretrained
from rotbench.models.runtimes import LoadOptions
from rotbench.models.split import Backbone, Preprocessing, SplitDetector

_SPLITTABLE = ("detr", "deformable_detr")


class BlackBox(Detector):
    """A model that runs whole, behind its own processor."""

    def __init__(self, name: str, model: Any, processor: Any) -> None:
        self.name, self.model, self.processor = name, model.eval(), processor
        self.labels = _labels(model.config)
        self.classes, self.fingerprint = tuple(filter(None, self.labels)), hash_weights(model)

    def to(self, device: str | None) -> Self:
        self.device = str(self.model.to(choose_device(device)).device)
        return self

    @torch.no_grad()
    def detect(self, image: np.ndarray) -> Detections:
        inputs = self.processor(
            images=image.copy(), return_tensors="pt", input_data_format="channels_last"
        )
        outputs = self.model(**inputs.to(self.model.device))
        [result] = self.processor.post_process_object_detection(
            outputs, threshold=0.0, target_sizes=[image.shape[:2]]
        )
        names = np.array(self.labels)[result["labels"].tolist()]
        found = Detections(result["boxes"].cpu().numpy(), result["scores"].cpu().numpy(), names)
        return found[names != ""]


def load(name: str, options: LoadOptions) -> Detector:
    return wrap(load_pretrained(AutoModelForObjectDetection, name)).to(options.device)


def load_object(model: Any, options: LoadOptions) -> Detector:
    return wrap(deepcopy(model)).to(options.device or str(model.device))


def wrap(model: Any) -> SplitDetector | BlackBox:
    source = model.config.name_or_path
    name = Path(source).resolve().name if source and Path(source).is_dir() else source
    is_splittable = model.config.model_type in _SPLITTABLE
    if is_splittable and not source:
        return _split(model.config.model_type, model, Preprocessing(multiple=1))
    try:
        processor = AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise RotbenchError(f"{name}: cannot load its processor: {first_line(error)}") from error
    if not is_splittable:
        return BlackBox(name, model, processor)
    sides = {key: value for key, value in dict(processor.size).items() if value}
    short, long = sides.get("shortest_edge", min(sides.values())), max(sides.values())
    mean, std = list(processor.image_mean), list(processor.image_std)
    return _split(name, model, Preprocessing(mean, std, short, long, multiple=1))


def build(architecture: dict[str, Any], labels: list[str], steps: Preprocessing) -> SplitDetector:
    """The architecture with random weights."""
    settings = architecture["config"] | {"id2label": dict(enumerate(labels)), "label2id": None}
    config = AutoConfig.for_model(**settings)
    model = AutoModelForObjectDetection.from_config(config, trust_remote_code=False)
    return _split(config.model_type, model, steps)


def _labels(config: Any) -> list[str]:
    names = [config.id2label.get(index, "") for index in range(config.num_labels)]
    return ["" if name == "N/A" else name for name in names]


def _split(name: str, model: Any, steps: Preprocessing) -> SplitDetector:
    network = model.model.backbone.model
    backbone = Backbone(
        network,
        steps,
        stages=slice(-1 if model.config.model_type == "detr" else None, None),
        is_convolutional=not type(network).__name__.startswith(("Swin", "ConvNext")),
        can_fuse=type(network).__module__.startswith("timm.") and hasattr(network, "layer4"),
    )
    settings = model.config.to_dict()
    for key in ("_name_or_path", "id2label", "label2id"):
        settings.pop(key, None)
    architecture = {"source": "transformers", "config": settings}
    head = DetrHead(model, steps.multiple)
    return SplitDetector(name, backbone, head, _labels(model.config), architecture)
