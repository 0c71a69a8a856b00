"""`calibrate`: fit the orientation probe to a user's own upright images."""

from pathlib import Path
from typing import Any

import numpy as np

from rotbench.errors import RotbenchError
from rotbench.images import find_images
from rotbench.methods.probe import Probe
from rotbench.training.probe_fit import error_summary, fit, make_examples

_FEWEST_IMAGES = 10
_EXAMPLES, _MOST_COPIES = 600, 8


def calibrate(
    folder: Path, out: Path, limit: int = 400, seed: int = 0, device: str | None = None
) -> list[dict[str, Any]]:
    """Write the probe, and return its error and the shipped one's on a fifth that was held out."""
    if out.exists():
        try:
            Probe.load(out)
        except (RotbenchError, OSError):
            raise RotbenchError(f"{out}: exists and is not a probe; choose another --out") from None
    paths = find_images([folder])
    paths = [paths[index] for index in np.random.default_rng(seed).permutation(len(paths))[:limit]]
    if len(paths) < _FEWEST_IMAGES:
        raise RotbenchError(
            f"{folder}: expected at least {_FEWEST_IMAGES} images, got {len(paths)}"
        )
    copies = min(max(1, _EXAMPLES // len(paths)), _MOST_COPIES)
    examples = make_examples([(path, copies) for path in paths], seed, device)
    is_held, shipped = examples.photos % 5 == 0, Probe.load()
    held, fitted = examples[is_held], fit(examples[~is_held], shipped)
    fitted.save(out)
    return [
        {"probe": name, "held-out images": len(set(held.photos))}
        | error_summary(probe.errors(held.features, held.angles))
        for name, probe in (("shipped", shipped), ("calibrated", fitted))
    ]
