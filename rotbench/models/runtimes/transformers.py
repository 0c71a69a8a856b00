"""Hugging Face detectors: the DETRs split for pooling, and any other as a black box."""

import logging
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from transformers import AutoConfig, AutoImageProcessor, AutoModelForObjectDetection

from rotbench.detections import Detections
from rotbench.detector import Detector, detect_padded, rounded_up
from rotbench.errors import RotbenchError, first_line
from rotbench.geometry import Size
from rotbench.geometry.rotation import size_of
from rotbench.models.devices import choose_device, hash_weights, make_fork_safe
from rotbench.models.heads.detr import DetrHead
from rotbench.models.hub import load_pretrained
from rotbench.models.runtimes import LoadOptions, decoding
from rotbench.models.runtimes.processors import Processing
from rotbench.models.split import Backbone, Preprocessing, SplitDetector
from rotbench.system.files import fingerprint

log = logging.getLogger(__name__)

_SPLITTABLE = ("detr", "deformable_detr")
# The models that are known to take any size, if its sides are multiples of this.
_STRIDES = {
    **dict.fromkeys(["conditional_detr", "dab-detr", "table-transformer"], 1),
    **dict.fromkeys(["rt_detr", "rt_detr_v2", "d_fine"], 32),
}


class BlackBox(Detector):
    """A model that runs whole. Its processor sets the scale and the colours, and never resizes."""

    def __init__(self, name: str, model: Any, processing: Processing) -> None:
        self.name, self.model, self.processing = name, model.eval(), processing
        config = model.config
        is_yolos = config.model_type == "yolos"
        self.stride = config.patch_size if is_yolos else _STRIDES.get(config.model_type)
        if not self.stride:
            self.input_size = processing.stretches_to or (processing.long_side,) * 2
        elif getattr(config, "anchor_image_size", None):
            # It only says for which size the anchors are worked out in advance.
            config.anchor_image_size = None
        self.least_cells = getattr(config, "num_queries", 0) if self.stride == 32 else 0
        self.has_background = config.model_type in decoding.SOFTMAX_TYPES
        self.labels = _labels(model)
        self.classes = tuple(filter(None, self.labels))
        self.fingerprint = fingerprint(hash_weights(model), self.labels, processing)

    def to(self, device: str | None) -> Self:
        self.device = str(self.model.to(choose_device(device)).device)
        return self

    def scale(self, size: Size) -> float:
        return super().scale(size) if self.input_size else self.processing.scale(size)

    def detect(self, image: np.ndarray) -> Detections:
        # A model that takes any size masks its padding out, but the others have learned theirs.
        least = self.processing.pads_to if self.stride != 1 else (0, 0)
        width, height = np.maximum(size_of(image), least).tolist()
        size = self.input_size or decoding.with_cells(
            rounded_up((width, height), self.stride or 1), self.least_cells
        )
        return detect_padded(self._detect_exactly, image, size)

    @torch.no_grad()
    def _detect_exactly(self, image: np.ndarray) -> Detections:
        make_fork_safe()
        pixels = torch.from_numpy(self.processing.batch(image)).to(self.model.device)
        outputs = self.model(pixel_values=pixels)
        if not hasattr(outputs, "pred_boxes"):
            raise RotbenchError(f"{self.name}: gives no logits and boxes; wrap it in a function")
        logits, boxes = (
            one[0].cpu().double().numpy() for one in (outputs.logits, outputs.pred_boxes)
        )
        decoding.check_finite(self.name, logits, boxes)
        return decoding.from_queries(
            logits, boxes, size_of(image), self.labels, self.has_background, self.max_detections
        )


class _Unscaled(SplitDetector):
    """Behind a processor that does not resize."""

    def scale(self, size: Size) -> float:
        return 1.0


def load(name: str, options: LoadOptions) -> Detector:
    model = load_pretrained(AutoModelForObjectDetection, name)
    return wrap(model, options.processor).to(options.device)


def load_object(model: Any, options: LoadOptions) -> Detector:
    if not any(kind.__name__.endswith("ForObjectDetection") for kind in type(model).__mro__):
        raise RotbenchError(f"expected a model for object detection, got {type(model).__name__}")
    own = deepcopy(model)
    # Or else it would fetch compiled code from the hub, once it changes its mode on a GPU.
    own.use_kernels = False
    return wrap(own, options.processor).to(options.device or str(model.device))


def wrap(model: Any, processor: Any = None) -> SplitDetector | BlackBox:
    source, model_type = model.config.name_or_path, model.config.model_type
    name = Path(source).resolve().name if source and Path(source).is_dir() else source or model_type
    processing = Processing.of(processor or _saved_processor(name, source), model_type)
    if model_type not in _SPLITTABLE:
        return BlackBox(name, model.float(), processing)
    sides = processing.short_side, processing.long_side
    steps = Preprocessing(
        list(processing.mean),
        list(processing.std),
        *sides,
        multiple=1,
        least_size=processing.pads_to,
    )
    return _split(name, model.float(), steps, SplitDetector if processing.resizes else _Unscaled)


def _saved_processor(name: str, source: str) -> Any:
    """The one that was saved with the model, or no settings if there is none."""
    if not source or (Path(source).is_dir() and not any(Path(source).glob("*processor*.json"))):
        log.info("%s has no processor, so it gets its architecture's usual one.", name)
        return {}
    try:
        return AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise RotbenchError(
            f"{name}: cannot load its processor ({first_line(error)}); "
            f"pass one to load_detector as processor="
        ) from error


def build(architecture: dict[str, Any], labels: list[str], steps: Preprocessing) -> SplitDetector:
    """The architecture with random weights."""
    settings = architecture["config"] | {"id2label": dict(enumerate(labels)), "label2id": None}
    config = AutoConfig.for_model(**settings)
    model = AutoModelForObjectDetection.from_config(config, trust_remote_code=False)
    return _split(config.model_type, model, steps)


def _labels(model: Any) -> list[str]:
    """A name for each output. `num_labels` is too few where `id2label` has gaps."""
    count = model.config.num_labels
    for name, layer in model.named_modules():
        is_classifier = any(word in name for word in ("class_embed", "class_labels_classifier"))
        if is_classifier and isinstance(layer, torch.nn.Linear):
            count = layer.out_features - (model.config.model_type in decoding.SOFTMAX_TYPES)
    return decoding.names_in_order(model.config.id2label, count)[:count]


def _split(
    name: str, model: Any, steps: Preprocessing, kind: type[SplitDetector] = SplitDetector
) -> SplitDetector:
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
    head = DetrHead(model, steps)
    return kind(name, backbone, head, _labels(model), architecture)
