"""`predict` on video files with FastestDet, decoding, drawing and encoding included; the probe."""

import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from rotbench import Detections, load_dataset, robust
from rotbench.jobs.predict import predict
from rotbench.methods.scaled_image import ScaledImage
from rotbench.methods.steer import orientation
from rotbench.methods.view_cache import ViewCache
from rotbench.methods.views import Views
from rotbench.video.writing import VideoWriter
from scripts import clips
from scripts.bench.harness import Comparison
from scripts.bench.stock import at_a_random_angle
from scripts.reproduce_video import load

RATE, STILLS = 30, 60


def write_clip(path: Path, frames: Iterable[clips.RolledFrame]) -> Path:
    with VideoWriter(path, RATE) as writer:
        for frame in frames:
            writer.write(frame.pixels)
    return path


def predicting(data: Path, clip: Path, method: str):
    detector = load("FastestDet", data)

    def run(**options):
        predict([clip], detector, method, out=tempfile.mkdtemp(dir=clip.parent), **options)

    # Loading the probe would count once in a clip of any length, and so flatter the long one.
    run(duration=0.2)
    return run


def against_tta(data: Path, work: Path) -> Iterator[Comparison]:
    clip = write_clip(work / "clip.mp4", islice(clips.real_clip(data, seed=0), 200))
    sides = (partial(predicting, data, clip, method) for method in ("steer", "tta4"))
    label = "200 frames of 384 x 288, one cut"
    yield Comparison(
        "steer on video, FastestDet", label, "tta4", *sides, must=0.75, aim=0.6, at_most=True
    )


def length(data: Path, work: Path) -> Iterator[Comparison]:
    shot = list(islice(clips.real_clip(data, seed=0), 50))
    long, short = (
        partial(predicting, data, write_clip(work / f"{times}.mp4", shot * times), "steer")
        for times in (10, 1)
    )
    for measure, most in (("time", 11), ("memory", 1.05)):
        yield Comparison(
            f"steer on video, {measure}",
            "500 frames",
            "50 frames",
            long,
            short,
            must=most,
            at_most=True,
            measure=measure,
            seconds=0,
        )


def _stills(data: Path) -> list[ScaledImage]:
    samples = load_dataset(data / "coco", limit=STILLS).samples
    return [ScaledImage(at_a_random_angle(sample, 512)) for sample in samples]


def our_probe(data: Path):
    steer, images = robust(lambda image: Detections(), "steer", device="cpu"), _stills(data)
    steer(images[0].pixels)
    return lambda: [steer.method.scene_of(Views(ViewCache(i), steer.detector)).kind for i in images]


def four_turn_probe(data: Path):
    """The encoder's work for a probe of format 1: four turns in one batch, through all layers."""
    images = _stills(data)

    def look(image: ScaledImage) -> None:
        square = orientation.scene_square(image.pixels, image.outline)
        turns = np.stack([np.rot90(square, quarters) for quarters in range(4)])
        orientation.describe(turns, (8, 10, 12), "cpu")

    look(images[0])
    return lambda: list(map(look, images))


def probe(data: Path, work: Path) -> Iterator[Comparison]:
    sides = partial(our_probe, data), partial(four_turn_probe, data)
    label = f"{STILLS} images at random angles"
    yield Comparison("The probe", label, "That of 0.1.0", *sides, must=0.333, at_most=True)


GROUPS = {"tta": against_tta, "length": length, "probe": probe}
