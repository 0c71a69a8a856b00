"""`DataParallel`, `torch.compile` and transformers' `pipeline`: the model within is loaded."""

from typing import Any

from rotbench.detector import Detector
from rotbench.models.load import load_detector
from rotbench.models.runtimes import LoadOptions


def load_object(wrapper: Any, options: LoadOptions) -> Detector:
    if hasattr(wrapper, "_orig_mod"):
        model, processor = wrapper._orig_mod, None
    elif hasattr(wrapper, "module"):
        model, processor = wrapper.module, None
    else:
        model, processor = wrapper.model, wrapper.image_processor
    return load_detector(model, device=options.device, processor=options.processor or processor)
