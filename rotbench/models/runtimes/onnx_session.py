"""An ONNX file on ONNX Runtime, on the device that was asked for."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from rotbench.errors import RotbenchError, first_line
from rotbench.models.runtimes.per_process import PerProcess
from rotbench.system.threads import thread_count

_CPU = "CPUExecutionProvider"
_GPU_PROVIDERS = {
    "cuda": ("CUDAExecutionProvider", "MIGraphXExecutionProvider", "ROCMExecutionProvider"),
    "mps": ("CoreMLExecutionProvider",),
}
_TYPES = {"float": "float32", "double": "float64"}
# Its errors are raised too, so it need not print them.
_FATAL_ONLY = 4


class Session:
    """It pickles as its path, and threads and forked processes can share it."""

    def __init__(self, path: Path, device: str | None = None) -> None:
        self.path = path
        providers, self.device = _providers(device)
        self._session = PerProcess(partial(_open, path.resolve(), providers))
        session = self._session.get()
        # ONNX Runtime falls back on the CPU by itself when a GPU's libraries do not load.
        if session.get_providers()[0] == _CPU and self.device != "cpu":
            if device:
                raise RotbenchError(f"--device {device}: ONNX Runtime could not start on it")
            self.device = "cpu"
        self.metadata: dict[str, str] = dict(session.get_modelmeta().custom_metadata_map)
        self.inputs: dict[str, list[Any]] = {one.name: one.shape for one in session.get_inputs()}
        """Each one's shape. A side that is not fixed is a name or None."""
        self.outputs: dict[str, list[Any]] = {one.name: one.shape for one in session.get_outputs()}
        kinds = {one.name: one.type[len("tensor(") : -1] for one in session.get_inputs()}
        self.input_types = {name: _TYPES.get(kind, kind) for name, kind in kinds.items()}

    def run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The outputs for a batch of one, which is repeated if the file's batch is fixed."""
        feed = {}
        for name, values in inputs.items():
            batch = self.inputs[name][0]
            copies = batch if isinstance(batch, int) else 1
            feed[name] = values.astype(self.input_types[name], copy=False).repeat(copies, axis=0)
        try:
            outputs = self._session.get().run(None, feed)
        except Exception as error:  # Its errors have no base class of their own.
            shapes = ", ".join(str(values.shape) for values in feed.values())
            raise RotbenchError(f"{self.path}: failed on {shapes}: {first_line(error)}") from None
        return dict(zip(self.outputs, outputs, strict=True))

    def shapes(self) -> str:
        """Its inputs and outputs, for a message."""
        inputs, outputs = (
            ", ".join(f"{name} {shape}" for name, shape in group.items())
            for group in (self.inputs, self.outputs)
        )
        return f"it takes {inputs:.200} and gives {outputs:.300}"


def _providers(device: str | None) -> tuple[list[Any], str]:
    """What to ask ONNX Runtime for, and that device's name."""
    named = re.fullmatch(r"(cpu|cuda|mps)(?::(\d+))?", device or "cuda")
    if not named:
        raise RotbenchError(f"--device {device}: expected cpu, cuda, cuda:N or mps for ONNX")
    kind, available = named[1], onnxruntime.get_available_providers()
    present = [provider for provider in _GPU_PROVIDERS.get(kind, ()) if provider in available]
    if kind == "cpu" or not (present or device):
        return [_CPU], "cpu"
    if not present:
        raise RotbenchError(
            f"--device {device}: this ONNX Runtime has no {_GPU_PROVIDERS[kind][0]}; "
            f"use --device cpu, or install a build that has it, such as onnxruntime-gpu"
        )
    if kind == "mps":
        return [present[0], _CPU], kind
    index = int(named[2] or os.environ.get("LOCAL_RANK", 0))
    return [(present[0], {"device_id": index}), _CPU], f"cuda:{index}"


def _open(path: Path, providers: list[Any]) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    limit = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = int(limit) if limit.isdigit() else thread_count()
    # Threads that spin between passes would take the cores from the work that comes between them.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(path, options, providers)
    except Exception as error:
        raise RotbenchError(f"{path}: not an ONNX model that loads: {first_line(error)}") from None
