"""`predict` on video files with FastestDet, decoding, drawing and encoding included."""

import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from rotbench.jobs.predict import predict
from rotbench.video.writing import VideoWriter
from scripts import clips
from scripts.bench.harness import Comparison
from scripts.reproduce_video import load

RATE = 30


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


GROUPS = {"tta": against_tta, "length": length}
