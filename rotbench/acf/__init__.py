"""Aggregate channel features (Dollar et al. 2014) at 36 angles (De Smedt and Goedeme 2015)."""

METHODS = ("rotate", "multimodel", "smart1", "smart2", "smart4", "smart8")
DEFAULT_METHOD = "smart4"

ANGLE_STEP = 10
ANGLES = tuple(range(0, 360, ANGLE_STEP))
AXES = len(ANGLES) // 2
"""Axis k of a rotation map stands for the angles 10 k and 10 k + 180."""
