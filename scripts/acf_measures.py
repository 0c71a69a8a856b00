"""What the reproduction measures: AP on rotated views, the upright miss rate, and time."""

import cProfile
import pstats
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from rotbench.acf import ANGLES
from rotbench.acf.detector import AcfDetector
from rotbench.acf.suppression import suppress
from rotbench.datasets import Dataset, Sample
from rotbench.datasets.records import Notes
from rotbench.datasets.rotated import rotate_sample
from rotbench.detections import Detections
from rotbench.geometry import Rotation
from rotbench.geometry.rotation import size_of
from rotbench.metrics.ap import Evaluation

View = tuple[Sample, int]
"""A test image and the angle by which it is turned."""

STANDARD_ASPECT = 0.41
STAGES = {
    "image": "rotating the image",
    "build_pyramid": "pyramid",
    "maps": "rotation map",
    "scan": "cascade",
    "suppress": "NMS",
}
"""The function that does each stage of a detection."""


class BoundsSuppression(AcfDetector):
    """The paper's suppression: on the windows' upright bounds, at an overlap of a half."""

    def detect(self, image: np.ndarray) -> Detections:
        found = self.as_detections(self.windows(image), size_of(image))
        first, last = found.xyxy[:, :2], found.xyxy[:, 2:]
        rectangles = np.column_stack([(first + last) / 2, last - first, np.zeros(len(found))])
        return found[suppress(rectangles, found.scores, 0.5, self.max_detections)]


def spread_views(test: Dataset, count: int, seed: int) -> list[View]:
    """Passes over the shuffled images. Any first few views are spread evenly over the angles."""
    order = np.random.default_rng(seed).permutation(len(test.samples))
    places = (divmod(view, len(order)) for view in range(count))
    # 7 and 13 share no factor with 36: a pass visits every angle, and an image repeats none.
    return [
        (test.samples[order[place]], ANGLES[(7 * place + 13 * lap) % len(ANGLES)])
        for lap, place in places
    ]


def detect_views(detector: AcfDetector, views: Sequence[View], name: str) -> list[dict[str, Any]]:
    found = (
        detector.detect(Rotation.of(angle, sample.size).image(sample.read()))
        for sample, angle in tqdm(views, name, leave=False)
    )
    return [{"xyxy": part.xyxy.round(2).tolist(), "scores": part.scores.tolist()} for part in found]


class Outcome:
    """Detections matched at IoU 0.5 to the corner boxes of the views."""

    def __init__(
        self,
        test: Dataset,
        views: Sequence[View],
        found: Sequence[dict[str, Any]],
        *,
        standard_aspect: bool = False,
    ) -> None:
        shaped = _with_standard_aspect if standard_aspect else np.asarray
        samples = []
        for index, (sample, angle) in enumerate(views):
            turned = rotate_sample(sample, Rotation.of(angle, sample.size), "corners", Notes())
            instances = [replace(item, box=shaped(item.box)) for item in turned.instances]
            samples.append(replace(turned, id=index, instances=instances))
        detections = [
            Detections(shaped(part["xyxy"]), part["scores"], ["person"] * len(part["scores"]))
            for part in found[: len(views)]
        ]
        matches = Evaluation(replace(test, samples=samples), detections).match()
        hits = (matches.hits & 1).cumsum(dtype=int)
        ranks = np.arange(1, len(hits) + 1)
        self.ap50 = matches.metrics()["AP50"]
        self.recall, self.precision = hits / len(matches.truth_labels), hits / ranks
        self.false_per_image = (ranks - hits) / len(views)

    @property
    def log_average_miss_rate(self) -> float:
        """In percent, over nine points from 0.01 to 1 false positives an image."""
        limits = np.logspace(-2, 0, 9)
        recalls = [self.recall[self.false_per_image <= limit].max(initial=0) for limit in limits]
        return 100 * float(np.exp(np.log(1 - np.array(recalls)).mean()))


def _with_standard_aspect(boxes: Any) -> np.ndarray:
    """The pedestrian benchmarks' rule: keep the height and the centre."""
    left, top, right, bottom = np.reshape(boxes, (-1, 4)).T
    middle, half = (left + right) / 2, STANDARD_ASPECT * (bottom - top) / 2
    return np.stack([middle - half, top, middle + half, bottom], axis=1).reshape(np.shape(boxes))


def seconds_per_image(
    detectors: Mapping[str, AcfDetector], images: Sequence[np.ndarray]
) -> dict[str, float]:
    """The detectors take turns on each image, so that a busy moment costs them all alike."""
    for detector in detectors.values():
        detector.detect(images[0][:200, :200])
    seconds = dict.fromkeys(detectors, 0.0)
    for image in tqdm(images, "timing", leave=False):
        for name, detector in detectors.items():
            start, runs = time.perf_counter(), 0
            while time.perf_counter() - start < 0.1:
                detector.detect(image)
                runs += 1
            seconds[name] += (time.perf_counter() - start) / runs / len(images)
    return seconds


def time_split(detector: AcfDetector, images: Sequence[np.ndarray]) -> dict[str, float]:
    """The percentage of the time in each stage, on one thread so that the profiler sees it all."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    with cProfile.Profile() as profile:
        for image in images:
            detector.detect(image)
    cv2.setNumThreads(threads)
    seconds = dict.fromkeys([*STAGES, "detect"], 0.0)
    for (_, _, function), (*_, cumulative, _) in pstats.Stats(profile).stats.items():
        if function in seconds:
            # A function that calls itself, or a namesake, would be counted twice by a sum.
            seconds[function] = max(seconds[function], cumulative)
    return {stage: 100 * seconds[name] / seconds["detect"] for name, stage in STAGES.items()}
