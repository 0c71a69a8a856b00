"""Where things that are slow to make, and safe to delete, are kept between runs."""

import os
from pathlib import Path


def features_folder() -> Path:
    return Path(os.environ.get("ROTBENCH_CACHE") or Path.home() / ".cache/rotbench/features")


def heads_folder() -> Path:
    return Path(os.environ.get("ROTBENCH_CACHE") or Path.home() / ".cache/rotbench", "heads")
