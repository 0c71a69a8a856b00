"""Small networks with random weights."""

import torch

from rotbench.detector import TrainingRecord
from rotbench.models import assembled
from rotbench.models.heads import HeadShape
from rotbench.models.split import Preprocessing
from tests.helpers import randomise_norms


def random_detector(model, blends=False):
    torch.manual_seed(0)
    architecture = assembled.describe(model, HeadShape(64, 1, (4, 64) if "fcos" in model else None))
    detector = assembled.build(architecture, ["a", "b"], Preprocessing(short_side=100))
    randomise_norms(detector.network)
    for name, weight in detector.head.named_parameters():
        if name.endswith("bias") and weight.mean() < -4:
            weight.data.zero_()  # A new head's prior would keep every score under the floor.
    if blends:
        detector.add_blend((1.0, 0.3, 0.2)).uprightness.normal_()
    detector.training = TrainingRecord("ours4", "auto")
    return detector.to("cpu")
