"""Curves with chosen scores, for tests of the report."""

import zlib

import numpy as np

from rotbench.metrics.curves import Curve, Point
from rotbench.report.run import Run


def curve(method, scores, model="net", noise=0.2, images=200, setting=None, **fields):
    """`scores` is mAP by angle. Every row's resamples share a wide spread, and add `noise`."""
    shared = np.random.default_rng(0).normal(0, 2, (400, 1))
    points = []
    for angle, score in scores.items():
        own = np.random.default_rng(zlib.crc32(f"{model}{method}{angle}".encode()))
        draws = score + shared + own.normal(0, noise, (400, 3))
        count = images // 10 if "random" in scores and angle != "random" else images
        classes = np.outer([1.2, 0.8], np.full(3, score))
        points.append(Point(angle, count, np.full(3, float(score)), classes, draws))
    return Curve(model, method, ["cat", "dog"], setting or str(list(scores)), points, **fields)


def quarters(*scores):
    return dict(zip((0.0, 90.0, 180.0, 270.0), scores, strict=True))


def run_of(*curves, **description):
    return Run(list(curves), description)
