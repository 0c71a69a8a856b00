"""Every kind of `--model`, behind one loader that imports torch only when it has to."""

from rotbench.models.load import load_detector

__all__ = ["load_detector"]
