"""Scoring, from files and after a sweep, against the fastest COCO evaluators."""

import contextlib
import io
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import count
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import rotbench
from rotbench.datasets import Notes
from rotbench.geometry import AngleSet
from scripts.bench import inputs
from scripts.bench.harness import Comparison, largest_difference

EVALUATORS = {"ultrafast-pycocotools": "ultrafast_pycocotools", "hotcoco": "hotcoco"}
IMAGES, ROWS = 5000, 5
ALL_ANGLES = tuple(range(0, 360, 15))
# A sixth of the work at every step: one oblique angle, and its quarter turns.
SOME_ANGLES = (30, 120, 210, 300)


def our_score(source: Path, found: Path):
    score = rotbench.score
    return lambda: list(score(source, found).metrics.values())


def coco_stats(evaluator, truth, found: Path) -> np.ndarray:
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = evaluator.COCOeval(truth, truth.loadRes(str(found)), "bbox")
        evaluation.run()
    return 100 * np.array(evaluation.stats)


def peer_score(module: str, source: Path, found: Path):
    evaluator = import_module(module)

    def work():
        with contextlib.redirect_stdout(io.StringIO()):
            return coco_stats(evaluator, evaluator.COCO(str(source)), found)

    return work


def score(data: Path, work: Path) -> Iterator[Comparison]:
    for images, rounded in ((IMAGES, True), (IMAGES, False), (100, True)):
        source = inputs.repeated(data, work / str(images), images)
        files = source, inputs.results_file(source, rounded)
        ours = partial(our_score, *files)
        has_target = images == IMAGES and rounded
        for name, module in EVALUATORS.items():
            yield Comparison(
                "Scoring from files",
                f"{100 * images:,} detections{'' if rounded else ', unrounded'}",
                name,
                ours,
                partial(peer_score, module, *files),
                largest_difference,
                1e-6,
                ("score", *files),
                **({"must": 1, "aim": 2} if has_target else {}),
            )


class Stored(rotbench.Detector):
    """Stands for the model whose detections the benchmark has put into the sweep's folder."""

    def detect(self, image):
        raise NotImplementedError


def open_sweep(source: Path, angles: tuple[int, ...]):
    from rotbench.evaluation.rows import Row
    from rotbench.evaluation.staging import Staging
    from rotbench.evaluation.sweep import Sweep
    from rotbench.methods import make_method

    dataset = rotbench.load_dataset(source)
    for sample in dataset.samples:
        sample.path = source.parent / "photos" / f"{sample.id}.jpg"
    rows = [Row(f"row{number}", Stored(), make_method("vanilla")) for number in range(ROWS)]
    return Sweep(dataset, rows, Staging(AngleSet(angles)), source.parent / "stored")


def store_results(source: Path, angles: tuple[int, ...]) -> None:
    """Leave what a finished sweep leaves, and for the peer the labels at each angle."""
    from rotbench.evaluation.sweep import COST_COLUMNS

    sweep = open_sweep(source, angles)
    dataset, trials = sweep.dataset, ROWS * len(angles)
    found = np.empty((IMAGES, ROWS, len(angles), 100, 6), np.float32)
    for place, angle in enumerate(angles):
        samples = [sweep.staging.labelled(sample, angle, Notes()) for sample in dataset.samples]
        turned = replace(dataset, samples=samples)
        inputs.boxes_file(turned, source.with_name(f"{angle}.json"))
        for row in range(ROWS):
            found[:, row, place] = inputs.detections(turned, seed=row)
    for folder in (sweep.folder, dataset.samples[0].path.parent):
        folder.mkdir()
    costs = np.full((trials, len(COST_COLUMNS)), np.nan)
    for index, sample in enumerate(dataset.samples):
        # No picture is decoded, but equal files would be resampled as one photo.
        sample.path.write_text(str(index))
        stored = {"found": found[index].reshape(-1, 6), "starts": 100 * np.arange(trials + 1)}
        save_file(stored | {"costs": costs}, sweep._path(index))


def our_sweep(source: Path, angles: tuple[int, ...]):
    from rotbench.evaluation.scoring import Scoreboard
    from rotbench.jobs.sweep_run import detections_file
    from rotbench.system.output import output_folder

    sweep, runs = open_sweep(source, angles), count()

    def work():
        with output_folder(source.with_name(f"run{next(runs)}"), "eval") as output:
            board = Scoreboard(sweep)
            board.score(partial(detections_file, output.staging))
        return np.transpose([[point.scores for point in c.points] for c in board.curves], (1, 0, 2))

    return work


def peer_sweep(source: Path, angles: tuple[int, ...]):
    """It is given the turned labels, as boxes alone, and reads the files that rotbench wrote."""
    evaluator = import_module(EVALUATORS["ultrafast-pycocotools"])
    folder = source.with_name("run0") / "detections"

    def at_angle(angle: int) -> list[np.ndarray]:
        with contextlib.redirect_stdout(io.StringIO()):
            truth = evaluator.COCO(str(source.with_name(f"{angle}.json")))
        files = [folder / f"row{row}_vanilla_{angle}.json" for row in range(ROWS)]
        return [coco_stats(evaluator, truth, path)[:3] for path in files]

    return lambda: list(map(at_angle, angles))


def sweep(angles: tuple[int, ...], data: Path, work: Path) -> Iterator[Comparison]:
    source = inputs.repeated(data, work, IMAGES)
    store_results(source, angles)
    yield Comparison(
        "Scoring a sweep, with intervals and files",
        f"{IMAGES:,} images, {len(angles)} angles, {ROWS} rows",
        "ultrafast-pycocotools, with no intervals",
        partial(our_sweep, source, angles),
        partial(peer_sweep, source, angles),
        largest_difference,
        # The files round coordinates to 3 decimals, which tips a few overlaps over a threshold.
        tolerance=0.01,
        must=1,
        aim=2,
    )


GROUPS = {"score": score, "sweep": partial(sweep, SOME_ANGLES)}
ON_REQUEST = {"whole-sweep": partial(sweep, ALL_ANGLES)}
