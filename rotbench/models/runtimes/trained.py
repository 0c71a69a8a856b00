"""A folder that `train` wrote: a network, or an ACF model."""

from pathlib import Path

from rotbench.detector import Detector, TrainingRecord
from rotbench.models import description
from rotbench.models.runtimes import LoadOptions
from rotbench.system.files import file_hash


def load(name: str, options: LoadOptions) -> Detector:
    folder = Path(name)
    described = description.read(folder)
    detector: Detector
    if described["kind"] == "acf":
        from rotbench.acf.detector import AcfDetector
        from rotbench.acf.model import AcfModel

        detector = AcfDetector(AcfModel.load(folder))
        detector.fingerprint = file_hash(folder / description.WEIGHTS)
    else:
        from rotbench.models.saved import load_network

        detector = load_network(folder, described).to(options.device)
    detector.name = folder.resolve().name
    marks = description.read_photo_marks(folder)
    detector.training = TrainingRecord(described["method"], described["boxes"], marks)
    return detector
