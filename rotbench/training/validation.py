"""A head's score on photos that it does not train on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from rotbench.datasets import Dataset, Sample
from rotbench.datasets.names import match_classes
from rotbench.detections import Detections
from rotbench.methods.batching import batches
from rotbench.metrics.ap import Evaluation
from rotbench.models.devices import TooLarge
from rotbench.models.split import NotFinite
from rotbench.system.processes import gathered, my_share
from rotbench.system.threads import ahead, preparing_threads
from rotbench.training.angles import Example
from rotbench.training.inputs import Inputs
from rotbench.training.labels import Labeller
from rotbench.training.step import Part

Scored = tuple[Sample, Detections]


@torch.no_grad()
def validate(inputs: Inputs, dataset: Dataset, examples: list[Example]) -> dict[str, float]:
    """mAP, AP50 and AP75 in percent, of the detector's weights as they are now.

    Every process calls this, detects in its share of the examples, and gets the same scores.
    """
    detector = inputs.detector
    detector.clear_caches()
    if inputs.cache is None:
        detector.backbone.clear_caches()
    places = my_share(range(len(examples)))
    try:
        mine = dict(zip(places, _detect(inputs, my_share(examples)), strict=True))
    except NotFinite:
        # The other processes wait for this one's share, and must stop with it.
        mine = {}
    scored = {place: one for share in gathered(mine) for place, one in share.items()}
    if len(scored) < len(examples):
        raise NotFinite(f"{detector.name}: its output is NaN on a validation image")
    names = match_classes(detector.classes or (), dataset.names)
    samples, detections = [], []
    for place, (truth, found) in sorted(scored.items()):
        renamed = [names.get(name, "") for name in found.class_names.tolist()]
        samples.append(replace(truth, id=place))
        detections.append(found.rescaled(truth.size, truth.size).replaced(class_names=renamed))
    return Evaluation(replace(dataset, samples=samples), detections).match().metrics()


def _detect(inputs: Inputs, examples: Sequence[Example]) -> Iterator[Scored]:
    device, labeller = inputs.detector.device, Labeller(inputs.staging, [])
    fetched = zip(examples, ahead(inputs.fetch, examples, preparing_threads(device)), strict=True)
    for window in inputs.batch_size.windows(fetched, lambda one: len(one[0].view.offsets), device):
        while window:
            part = window[: inputs.batch_size.on(device)]
            try:
                scored = _detect_together(inputs, labeller, part)
            except torch.OutOfMemoryError:
                if not inputs.batch_size.halve(len(part)):
                    raise TooLarge from None
                continue
            yield from scored
            del window[: len(part)]


def _detect_together(inputs: Inputs, labeller: Labeller, part: Part) -> list[Scored]:
    detector, features = inputs.detector, inputs.features(part)
    sizes, backbone = [own.rotation.size for own in features], detector.backbone
    found: dict[int, Detections] = {}
    for batch in batches(list(map(backbone.padded, sizes)), len(part), backbone.mixes_sizes):
        results = detector.detect_in([features[i].maps for i in batch], [sizes[i] for i in batch])
        found.update(zip(batch, results, strict=True))
    return [
        (labeller.truth(example, features[index].rotation), found[index])
        for index, (example, _) in enumerate(part)
    ]
