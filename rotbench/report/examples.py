"""Example images, with every row's detections side by side."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rotbench.datasets import Dataset
from rotbench.detections import Detections
from rotbench.drawing import draw_boxes
from rotbench.images import encode_image
from rotbench.system.files import write_bytes

_IMAGES, _SIDE, _MOST_ROWS = 4, 420, 7


def write_examples(
    folder: Path,
    truth: Dataset,
    rows: Sequence[tuple[str, Callable[[int], Detections]]],
    read: Callable[[int], np.ndarray],
) -> list[dict[str, Any]]:
    """Draw evenly spaced images, chosen without a look at any method's result."""
    counts = np.array([len(sample.instances) for sample in truth.samples])
    candidates = np.flatnonzero((counts >= 2) & (counts <= 6))
    candidates = candidates if len(candidates) >= _IMAGES else np.flatnonzero(counts)
    examples = []
    for index in candidates[:: max(1, len(candidates) // _IMAGES)][:_IMAGES].tolist():
        sample, pixels = truth.samples[index], read(index)
        names = [truth.categories[item.category].name for item in sample.instances]
        drawn = draw_boxes(pixels, sample.boxes, names, fit=_SIDE, corners=sample.corners)
        pictures = [("ground truth", drawn)]
        for label, detections in rows[:_MOST_ROWS]:
            # As many as there are objects, since no one threshold suits every model's scores.
            found = detections(index).best(len(names))
            drawn = draw_boxes(
                pixels, found.xyxy, found.class_names, found.scores, _SIDE, found.corners
            )
            pictures.append((label, drawn))
        panels = []
        for column, (label, picture) in enumerate(pictures):
            panels.append({"label": label, "file": f"examples/{index}-{column}.jpg"})
            write_bytes(folder / panels[-1]["file"], encode_image(picture, ".jpg", quality=85))
        examples.append({"image": sample.path.name, "angle": sample.angle or 0, "panels": panels})
    return examples


def gather_examples(
    examples: Sequence[dict[str, Any]], source: Path | None, folder: Path
) -> list[dict[str, Any]]:
    """Copy the examples' pictures from `source` to `folder`, and leave out any that lack one."""
    gathered = []
    for example in examples:
        # By its name alone: a run from somebody else must not point at other files.
        panels = [p | {"file": f"examples/{Path(p['file']).name}"} for p in example["panels"]]
        files = [panel["file"] for panel in panels]
        if source and source != folder and all((source / name).is_file() for name in files):
            for name in files:
                write_bytes(folder / name, (source / name).read_bytes())
        if all((folder / name).is_file() for name in files):
            gathered.append(example | {"panels": panels})
    return gathered
