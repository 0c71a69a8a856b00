"""Every kind of `--model`, behind one loader that imports torch only when it has to."""

from rotbench.models.load import DEFAULT_MODEL, as_detector, load_detector, load_detectors

__all__ = ["DEFAULT_MODEL", "as_detector", "load_detector", "load_detectors"]
