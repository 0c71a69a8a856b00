"""Counting kernel launches and waits on a pretend GPU, which computes on the CPU.

The tool, `pretend_gpu.py`, is not part of rotbench. It lies in `tools/`, beside the data's folder.
"""

import atexit
import os
import sys
import tempfile
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from rotbench.datasets import Dataset
from rotbench.detector import Detector
from rotbench.evaluation.rows import Row
from rotbench.evaluation.staging import Staging
from rotbench.evaluation.sweep import Sweep
from rotbench.geometry import AngleSet
from rotbench.methods import make_method


def tool_beside(data: Path) -> Path:
    return data.resolve().parent / "tools" / "pretend_gpu.py"


def start(tool: Path) -> None:
    """From here on, this process has a CUDA device. Its exit status will be 0."""
    sys.path.append(str(tool.parent))
    import_module(tool.stem).start()
    # The tool's patches crash the interpreter as it shuts down.
    atexit.register(os._exit, 0)


def counted_sweep(
    detector: Detector, method: str, dataset: Dataset, size: int, images: int = 32
) -> tuple[float, float]:
    """Launches and waits an image, at random angles, once the detector has warmed up."""
    counts = sys.modules["pretend_gpu"]
    rows = [Row("model", detector, make_method(method), size)]
    for count in (2, images):
        counts.reset()
        with tempfile.TemporaryDirectory() as folder:
            first = replace(dataset, samples=dataset.samples[:count])
            Sweep(first, rows, Staging(AngleSet()), Path(folder)).run()
    return counts.S["launches"] / images, sum(counts.SYNC.values()) / images
