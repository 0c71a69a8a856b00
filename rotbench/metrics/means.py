"""Means over thresholds and classes. A report needs these, and must not wait for numba."""

import numpy as np

METRICS = ("mAP", "AP50", "AP75")


def mean_of_known(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    """`np.nanmean`, with no warning where nothing is known."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / np.isfinite(values).sum(axis)


def headline(ap: np.ndarray) -> np.ndarray:
    """mAP, AP50 and AP75 along the last axis, from AP at each threshold."""
    return np.stack([ap.mean(axis=-1), ap[..., 0], ap[..., 5]], axis=-1)
