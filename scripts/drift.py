"""Fig. 3a: how far a rotated image's features, turned back, are from the upright image's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rotbench.datasets import Dataset
from rotbench.geometry.rotation import size_of
from rotbench.methods.sampling import turn_back
from rotbench.methods.scaled_image import ScaledImage
from rotbench.report.style import figure, legend_below, look
from rotbench.report.tables import write_csv
from rotbench.system.output import is_finished, output_folder
from rotbench.system.processes import progress

ANGLES = range(0, 360, 15)
IMAGES = 200


@torch.no_grad()
def drift(detector: Any, image: np.ndarray) -> np.ndarray:
    """The mean cosine distance between the two maps' cells, as (angles, levels)."""
    backbone, views = detector.backbone, ScaledImage(image, detector.scale(size_of(image)))
    upright, distances = backbone([views.pixels]), []
    for angle in ANGLES:
        maps = turn_back(
            backbone, backbone([views.pixels_at(angle)]), views.rotation(angle), views.rotation(0)
        )
        # Cells that the view does not reach are infinite, and come out as NaN.
        distances.append(
            [
                1 - torch.cosine_similarity(a, b).nanmean().item()
                for a, b in zip(upright, maps, strict=True)
            ]
        )
    return np.array(distances)


def write_drift(detectors: Mapping[str, Any], dataset: Dataset, out: Path) -> None:
    samples = dataset.samples[:IMAGES]
    identity = dataset.identity(), [detector.fingerprint for detector in detectors.values()]
    if is_finished(out, identity):
        return
    rows = []
    with output_folder(out, "drift", identity) as output:
        with figure(output.staging / "drift", 4.5 * len(detectors), 3.3) as canvas:
            panels = canvas.subplots(1, len(detectors), squeeze=False, sharey=True)[0]
            for axes, (name, detector) in zip(panels, detectors.items(), strict=True):
                images = progress((sample.read() for sample in samples), len(samples), name)
                means = np.mean([drift(detector, image) for image in images], axis=0)
                strides = [level.stride for level in detector.backbone.levels]
                lines = [
                    axes.plot(ANGLES, column, **look(i))[0] for i, column in enumerate(means.T)
                ]
                axes.set(title=name, xlabel="Rotation (degrees)", ylabel="Cosine distance")
                rows += [
                    {"model": name, "angle": angle, "stride": stride, "distance": distance}
                    for angle, by_level in zip(ANGLES, means.tolist(), strict=True)
                    for stride, distance in zip(strides, by_level, strict=True)
                ]
            legend_below(canvas, lines, [f"stride {stride}" for stride in strides])
        write_csv(output.staging / "drift.csv", rows)
