"""Steer on video against tta4 and against steer on single frames, on clips of known roll.

The reference is model-labelled: what the same detector finds in the level footage.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

import click
import numpy as np

import rotbench
from rotbench.datasets.records import Category, Dataset, Instance, Sample
from rotbench.geometry import box_areas, clip_boxes, signed
from rotbench.metrics.ap import Evaluation
from rotbench.report.tables import Row, as_text
from rotbench.system.allocator import claim_process
from rotbench.system.files import write_text
from scripts import clips

RIVAL, TRACKED, SINGLE = "tta4", "steer on video", "steer on single frames"
# Each model's size, and which frames are scored. The roll is followed through all of them.
MODELS = {"FastestDet": (None, 1), "DETR": (max(clips.SIZE), 5)}
GRACE_FRAMES = 5
REFERENCE_SCORE = 0.5
# An object with less of its box in the window counts for nothing, found or not.
LEAST_INSIDE = 0.7
# A class that the detector sees in a frame or two by mistake would weigh as much as the cars.
LEAST_OBJECTS = 20


@dataclass
class Trial:
    """One method's results."""

    found: list[rotbench.Detections] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    seconds: float = 0
    cpu_seconds: float = 0


def load(model: str, data: Path) -> rotbench.Detector:
    if model == "DETR":
        return rotbench.load_detector("facebook/detr-resnet-50")
    os.environ["FASTESTDET"] = str(data / "fastestdet")
    return rotbench.load_detector(import_module("examples.fastestdet").detect)


def reference(detector: rotbench.Detector, frame: clips.RolledFrame) -> rotbench.Detections:
    """What is found in the level picture, with its boxes carried into the rolled one."""
    found = detector.detect(frame.level)
    return found[found.scores >= REFERENCE_SCORE].rotated(frame.rotation, "ellipse")


def as_dataset(references: list[rotbench.Detections]) -> Dataset:
    labelled, counts = [], Counter[str]()
    for found in references:
        boxes = clip_boxes(found.xyxy, clips.SIZE)
        is_whole = box_areas(boxes) >= LEAST_INSIDE * box_areas(found.xyxy)
        labelled.append(zip(found.class_names, boxes, box_areas(boxes), is_whole, strict=True))
        counts.update(found.class_names[is_whole].tolist())
    names = [name for name, count in counts.items() if count >= LEAST_OBJECTS]
    samples = [Sample(number, Path(), clips.SIZE) for number in range(len(references))]
    for sample, objects in zip(samples, labelled, strict=True):
        for name, box, area, is_whole in objects:
            if name in names and area:
                item = Instance(0, names.index(name), box, area, crowd=not is_whole)
                sample.instances.append(item)
    return Dataset(
        Path(), "coco", list(map(Category, range(len(names)), names, strict=True)), samples
    )


def compare(model: str, data: Path, seeds: range, methods: list[str]) -> Iterator[Row]:
    """The methods take each frame in turn, so that a busy machine slows all of them alike."""
    detector, (size, stride) = load(model, data), MODELS[model]
    steer, tta = (rotbench.robust(detector, name, size=size) for name in ("steer", RIVAL))
    trials, references, probes = defaultdict[str, Trial](Trial), [], 0
    for seed in seeds:
        stream = rotbench.Stream(steer)
        runs = {RIVAL: tta.run, TRACKED: stream.run, SINGLE: steer.run}
        for number, frame in enumerate(clips.real_clip(data, seed)):
            if not references:
                steer(frame.pixels, 30), steer(frame.pixels)
            if number % stride:
                stream.skip(frame.pixels)
                continue
            references.append(reference(detector, frame))
            for name in methods:
                start, cpu_start = time.perf_counter(), time.process_time()
                result, trial = runs[name](frame.pixels), trials[name]
                trial.seconds += time.perf_counter() - start
                trial.cpu_seconds += time.process_time() - cpu_start
                trial.found.append(result.detections)
                if name != RIVAL and frame.since_cut >= GRACE_FRAMES:
                    is_lost = result.angle is None
                    trial.errors.append(180 if is_lost else abs(signed(result.angle - frame.roll)))
        probes += stream.probes
    dataset = as_dataset(references)
    for name, trial in trials.items():
        scores, errors = Evaluation(dataset, trial.found).match().metrics(), np.array(trial.errors)
        is_timed = stride == 1 and RIVAL in trials
        yield {
            "model": model,
            "method": name,
            "frames": len(references),
            "mAP": scores["mAP"],
            "AP50": scores["AP50"],
            "time": f"{trial.seconds / trials[RIVAL].seconds:.2f}" if is_timed else "",
            "CPU time": f"{trial.cpu_seconds / trials[RIVAL].cpu_seconds:.2f}" if is_timed else "",
            "probes": {TRACKED: probes, SINGLE: len(references)}.get(name, ""),
            "median error": float(np.median(errors)) if len(errors) else "",
            "worst error": float(errors.max()) if len(errors) else "",
            "over 22.5": int((errors > 22.5).sum()) if len(errors) else "",
        }


@click.command(help=__doc__)
@click.argument("models", nargs=-1, type=click.Choice(list(MODELS)))
@click.option("--data", type=Path, required=True, help="Holds video and fastestdet.")
@click.option("--out", type=Path, default="runs/reproduce-steer")
@click.option("--seeds", type=click.IntRange(1), default=3, help="How many courses of roll.")
def main(models: tuple[str, ...], data: Path, out: Path, seeds: int) -> None:
    claim_process()
    rows: list[Row] = []
    for model in models or MODELS:
        rows += compare(model, data, range(seeds), [SINGLE if model == "DETR" else RIVAL, TRACKED])
    write_text(out / "video.md", as_text(rows) + "\n")
    print(as_text(rows))


if __name__ == "__main__":
    main()
