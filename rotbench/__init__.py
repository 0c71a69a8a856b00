"""Measure what an object detector loses at each angle, and get it back."""

__version__ = "0.1.0"
