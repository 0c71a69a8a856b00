"""Measure what an object detector loses at each angle, and get it back."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from rotbench.datasets import Dataset as Dataset
    from rotbench.datasets import load_dataset as load_dataset
    from rotbench.detections import Detections as Detections
    from rotbench.detector import Detector as Detector
    from rotbench.errors import RotbenchError as RotbenchError
    from rotbench.geometry import AngleSet as AngleSet
    from rotbench.geometry import Rotation as Rotation
    from rotbench.images import read_image as read_image
    from rotbench.jobs.evaluate import evaluate as evaluate
    from rotbench.jobs.make_dataset import make_dataset as make_dataset
    from rotbench.jobs.score import score as score
    from rotbench.methods.method import Method as Method
    from rotbench.methods.method import Result as Result
    from rotbench.methods.robust import robust as robust
    from rotbench.methods.views import View as View
    from rotbench.methods.views import Views as Views
    from rotbench.metrics.occupancy import measure_occupancy as measure_occupancy
    from rotbench.models import load_detector as load_detector
    from rotbench.training.rotated_dataset import RotatedDataset as RotatedDataset
    from rotbench.video.reading import Video as Video
    from rotbench.video.stream import Stream as Stream

# Imported on first use, so that `rotbench --help` pays for none of it.
_HOMES = {
    "AngleSet": "geometry",
    "Dataset": "datasets",
    "Detections": "detections",
    "Detector": "detector",
    "Method": "methods.method",
    "Result": "methods.method",
    "RotatedDataset": "training.rotated_dataset",
    "Rotation": "geometry",
    "RotbenchError": "errors",
    "Stream": "video.stream",
    "Video": "video.reading",
    "View": "methods.views",
    "Views": "methods.views",
    "evaluate": "jobs.evaluate",
    "load_dataset": "datasets",
    "load_detector": "models",
    "make_dataset": "jobs.make_dataset",
    "measure_occupancy": "metrics.occupancy",
    "read_image": "images",
    "robust": "methods.robust",
    "score": "jobs.score",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rotbench' has no attribute {name!r}")
    return getattr(import_module(f"rotbench.{_HOMES[name]}"), name)
