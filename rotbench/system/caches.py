"""Where things that are slow to make, and safe to delete, are kept between runs."""

import os
from pathlib import Path


def features_folder() -> Path:
    return Path(os.environ.get("ROTBENCH_CACHE") or Path.home() / ".cache/rotbench/features")


def heads_folder() -> Path:
    folder = Path(os.environ.get("ROTBENCH_CACHE") or Path.home() / ".cache/rotbench", "heads")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        # Unlike features, a head has to be written somewhere, even if the home is read-only.
        return Path("runs/heads")
    return folder
