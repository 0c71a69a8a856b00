"""Radial: under an overhead camera, show the detector each part of the image upright."""
