"""`calibrate`: fit the orientation probe to a user's own upright images."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rotbench.errors import RotbenchError
from rotbench.images import find_images
from rotbench.jobs.settings import CalibrateSettings
from rotbench.methods.steer.probe import Probe
from rotbench.system.files import file_stamp, fingerprint
from rotbench.training.probe_fit import error_summary, fit, make_examples

_FEWEST_IMAGES = 10
_EXAMPLES, _MOST_COPIES = 2400, 32


def calibrate(folder: Path, out: Path, **options: Any) -> list[dict[str, Any]]:
    """Write the probe, and return its error and the shipped one's on a fifth that was held out."""
    settings = CalibrateSettings.of("calibrate", **options)
    earlier = None
    if out.exists():
        try:
            earlier = Probe.load(out)
        except RotbenchError, OSError:
            raise RotbenchError(f"{out}: exists and is not a probe; choose another --out") from None
    paths = find_images([folder])
    order = np.random.default_rng(settings.seed).permutation(len(paths))
    paths = [paths[index] for index in order[: settings.limit]]
    if len(paths) < _FEWEST_IMAGES:
        raise RotbenchError(
            f"{folder}: expected at least {_FEWEST_IMAGES} images, got {len(paths)}"
        )
    made_from = fingerprint([(path.name, file_stamp(path)) for path in paths], settings.seed)
    if earlier and earlier.made_from != made_from and not settings.overwrite:
        raise RotbenchError(
            f"{out}: holds a probe from other images or settings; choose another --out, "
            f"or replace it with --overwrite"
        )
    shipped = Probe.load()
    copies = min(max(4, _EXAMPLES // len(paths)), _MOST_COPIES)
    examples = make_examples(paths, copies, shipped, settings.seed, settings.device)
    is_held = examples.photos % 5 == 0
    held, fitted = examples[is_held], fit(examples[~is_held], shipped)
    replace(fitted, made_from=made_from).save(out)
    return [
        {"probe": name, "held-out images": len(set(held.photos))} | error_summary(probe, held)
        for name, probe in (("shipped", shipped), ("calibrated", fitted))
    ]
