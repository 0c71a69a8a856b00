"""A head's score on photos that it does not train on."""

from dataclasses import replace

import torch

from rotbench.datasets import Dataset, Sample
from rotbench.datasets.names import match_classes
from rotbench.metrics.ap import Evaluation
from rotbench.system.threads import ahead
from rotbench.training.angles import Example
from rotbench.training.inputs import Inputs
from rotbench.training.labels import Labeller


@torch.no_grad()
def validate(inputs: Inputs, dataset: Dataset, examples: list[Example]) -> dict[str, float]:
    """mAP, AP50 and AP75 in percent, of the detector's weights as they are now."""
    detector, labeller = inputs.detector, Labeller(inputs.staging, [])
    detector.clear_caches()
    if inputs.cache is None:
        detector.backbone.clear_caches()
    names = match_classes(detector.classes or (), dataset.names)
    samples: list[Sample] = []
    detections = []
    for example, fetched in zip(examples, ahead(inputs.fetch, examples), strict=True):
        features = inputs.features(fetched, example.view)
        found = detector.detect_in(features.maps, features.rotation.size)
        renamed = [names.get(name, "") for name in found.class_names.tolist()]
        found = found.rescaled(features.rotation.size, features.rotation.size)
        detections.append(found.replaced(class_names=renamed))
        samples.append(replace(labeller.truth(example, features.rotation), id=len(samples)))
    return Evaluation(replace(dataset, samples=samples), detections).match().metrics()
