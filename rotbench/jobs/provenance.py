"""What `run.json` says about how a run was made."""

import platform
import shlex
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rotbench import __version__
from rotbench.datasets import Dataset

_PACKAGES = ("numpy", "torch", "torchvision", "transformers", "timm")
_PROTOCOLS = {"coco": "COCO's AP", "voc07": "VOC2007's 11-point AP", "voc": "VOC's AP"}


def metric_name(protocol: str, iou: str) -> str:
    return _PROTOCOLS[protocol] + (" on oriented boxes" if iou == "oriented" else "")


def provenance(dataset: Dataset) -> dict[str, Any]:
    versions = {"rotbench": __version__, "python": platform.python_version()}
    source = dataset.source.resolve().name
    images, metric = len(dataset.samples), metric_name(dataset.protocol, dataset.iou)
    return {
        "command": shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]]),
        "versions": versions | {name: version(name) for name in _PACKAGES},
        "setting": f"{source} ({dataset.split}, {images} images), by {metric}",
        "dataset": {
            "source": str(dataset.source),
            "split": dataset.split,
            "images": images,
            "protocol": dataset.protocol,
            "hash": dataset.annotation_hash(),
            "rotated": dataset.rotated,
        },
    }
