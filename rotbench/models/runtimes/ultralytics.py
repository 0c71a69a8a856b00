"""A `YOLO` or `RTDETR` that the user loaded. Only a copy of its torch network is run."""

import math
import threading
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rotbench.detector import Detector
from rotbench.errors import RotbenchError
from rotbench.models.devices import choose_device, hash_weights, make_fork_safe
from rotbench.models.load import load_detector
from rotbench.models.runtimes import LoadOptions
from rotbench.models.runtimes.decoding import UnknownLayout, names_in_order
from rotbench.models.runtimes.per_process import PerProcess
from rotbench.models.runtimes.yolo import Description, YoloDetector
from rotbench.system.files import fingerprint


def _new_lock() -> Any:
    """`threading.Lock` itself does not pickle in every Python."""
    return threading.Lock()


class _Network:
    def __init__(self, module: Any, device: torch.device) -> None:
        self.module, self.device, self.lock = module.to(device), device, PerProcess(_new_lock)

    @torch.no_grad()
    def __call__(self, batch: np.ndarray) -> np.ndarray:
        make_fork_safe()
        # Its head keeps the grid of the last input's size, so threads must take turns.
        with self.lock.get():
            output = self.module(torch.from_numpy(batch).to(self.device))
        while isinstance(output, tuple | list):
            output = output[0]
        return output.cpu().numpy()


def load_object(model: Any, options: LoadOptions) -> Detector:
    """`model` is the wrapper that `YOLO(...)` gives, or the network within it."""
    is_wrapper = hasattr(model, "overrides")
    module = model.model if is_wrapper else model
    if isinstance(module, str | Path):
        if Path(module).suffix != ".onnx":
            raise RotbenchError(f"{module}: expected a YOLO that was loaded from .pt or .onnx")
        return load_detector(module, device=options.device)
    source = getattr(module, "pt_path", None) or getattr(module, "yaml", {}).get("yaml_file")
    name = Path(source).stem if source else type(model).__name__
    task = getattr(model, "task", None) or "detect"
    if task not in ("detect", "segment", "pose", "obb") or not hasattr(module, "stride"):
        raise RotbenchError(f"{name}: expected a model that finds boxes, not one for {task}")
    device = choose_device(options.device or str(next(module.parameters()).device))
    module = deepcopy(getattr(module, "_orig_mod", module)).float().eval().requires_grad_(False)
    described = _describe(module, getattr(model, "overrides", {}))
    try:
        detector = YoloDetector(name, _Network(module, device), described)
    except UnknownLayout as error:
        raise RotbenchError(
            f"{name}: {error}, which rotbench cannot read; wrap it in a function"
        ) from None
    detector.device = str(device)
    detector.fingerprint = fingerprint(hash_weights(module), described, detector.layout.name)
    return detector


def _describe(module: Any, overrides: dict[str, Any]) -> Description:
    head, trained = module.model[-1], getattr(module, "args", {})
    trained = trained if isinstance(trained, dict) else vars(trained)
    side = int(np.max(overrides.get("imgsz") or trained.get("imgsz") or 640))
    is_oriented = hasattr(head, "ne")
    keypoints = math.prod(getattr(head, "kpt_shape", [0]))
    return Description(
        names_in_order(module.names),
        (side, side),
        is_fixed=False,
        stride=max(32, int(max(module.stride))),
        is_oriented=is_oriented,
        extras=getattr(head, "nm", 0) + keypoints + is_oriented,
        channels=getattr(module, "yaml", {}).get("channels", 3),
    )
