"""Run every CUDA test, and time each method on this GPU beside the stock models.

Weights are random and images are generated, so nothing is downloaded.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

from rotbench import AngleSet, load_dataset, load_detector
from rotbench.datasets import Dataset, Sample
from rotbench.report.tables import as_text
from rotbench.system.allocator import claim_process
from rotbench.system.files import write_json
from rotbench.system.threads import ahead, preparing_threads
from scripts.bench import direct
from scripts.bench.networks import ANGLES, METHODS, swept
from scripts.bench.stock import (
    COCO_SLOTS,
    MODELS,
    as_tensor,
    at_a_random_angle,
    stock_detect,
    stock_model,
)

_PASSES = dict(zip(METHODS, (1, 4, 4, 8, 16), strict=True))
# Much as in COCO.
_SHAPES = ((640, 480), (640, 427), (480, 640), (640, 426), (500, 375), (427, 640), (612, 612))


@dataclass(frozen=True)
class Workload:
    device: str = "cuda"
    size: int | None = None
    """The long side of an image. None is the models' own size, within 1333 x 800."""
    passes: int = 192
    """Of the backbone, in one timing of one method."""
    stock_batches: Sequence[int] = (1, 2, 4, 8, 16)
    sweep_images: int = 2


def generated(folder: Path, count: int) -> Dataset:
    """JPEG files of smooth noise, so that decoding is timed too."""
    random, images = np.random.default_rng(0), []
    for id_ in range(count):
        width, height = _SHAPES[id_ % len(_SHAPES)]
        coarse = random.integers(20, 256, (height // 8, width // 8, 3), np.uint8)
        cv2.imwrite(str(folder / f"{id_}.jpg"), cv2.resize(coarse, (width, height)))
        images.append({"id": id_, "file_name": f"{id_}.jpg", "width": width, "height": height})
    document = {
        "images": images,
        "annotations": [{"id": 1, "image_id": 0, "category_id": 1, "bbox": [0, 0, 9, 9]}],
        "categories": [{"id": 1, "name": COCO_SLOTS[1]}],
    }
    write_json(folder / "annotations.json", document)
    return load_dataset(folder / "annotations.json")


def seconds_of(work: Callable[[], object]) -> float:
    """Of a second run. The work ends by reading its results back, so nothing is left queued."""
    work()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def device_seconds(work: Callable[[], object], device: str) -> float:
    """Spent in kernels and copies. It has a run of its own, since profiling slows the host."""
    with profile(activities=[getattr(ProfilerActivity, device.upper())]) as profiler:
        work()
    events = [event for event in profiler.events() if event.device_type == DeviceType.CUDA]
    return sum(event.time_range.elapsed_us() for event in events) / 1e6


def run_stock(
    model: torch.nn.Module, samples: Sequence[Sample], batch: int, load: Workload
) -> None:
    """Images are prepared on as many threads as rotbench's own."""
    prepare = partial(at_a_random_angle, size=load.size)
    images = ahead(prepare, samples, preparing_threads(load.device))
    while pixels := [as_tensor(image, load.device) for image in islice(images, batch)]:
        for found in stock_detect(model, pixels):
            for column in found:
                column.cpu()


def best_stock(model: torch.nn.Module, dataset: Dataset, load: Workload) -> tuple[float, int]:
    """The stock model's images a second, and the batch size at which it has most."""
    samples, rates = dataset.samples[: 4 * max(load.stock_batches)], []
    for batch in load.stock_batches:
        with suppress(torch.OutOfMemoryError):
            seconds = seconds_of(partial(run_stock, model, samples, batch, load))
            rates.append((len(samples) / seconds, batch))
    return max(rates)


def rows_of(name: str, dataset: Dataset, load: Workload) -> Iterator[dict[str, str]]:
    model = stock_model(name, pretrained=False).to(load.device)
    detector = load_detector(model)

    def row(work: str, images: int, run: Callable[[], object], peer: str, rate: float):
        seconds = seconds_of(run)
        return {
            "Model": name,
            "Work": work,
            "Against": peer,
            "Images a second": f"{images / seconds:.3g}",
            "The peer's": f"{rate:.3g}",
            "Ratio": f"{images / seconds / rate:.3g}x",
            "Device busy": f"{device_seconds(run, load.device) / seconds:.0%}",
        }

    def ours(images: int, methods: Sequence[str], angles: AngleSet) -> Callable[[], object]:
        first = replace(dataset, samples=dataset.samples[:images])
        return partial(swept, detector, first, methods, angles, load.size)

    rate, batch = best_stock(model, dataset, load)
    for method, passes in _PASSES.items():
        images, peer = max(1, load.passes // passes), f"Stock, one view, batches of {batch}"
        yield row(method, images, ours(images, [method], AngleSet()), peer, rate)
    images = load.sweep_images
    rate = 1 / seconds_of(
        partial(direct.sweep, model, dataset.samples[:1], METHODS, ANGLES, load.size)
    )
    work = f"Five methods at {len(ANGLES)} angles"
    yield row(work, images, ours(images, METHODS, AngleSet(ANGLES)), "The direct version", rate)


def timings(load: Workload, models: Sequence[str] = MODELS) -> str:
    """A Markdown table."""
    with tempfile.TemporaryDirectory() as folder:
        dataset = generated(Path(folder), max(load.passes, load.sweep_images))
        return as_text([row for name in models for row in rows_of(name, dataset, load)], left=3)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("gpu-check: torch finds no CUDA device, so nothing was tested or timed")
    tests = subprocess.run(
        [sys.executable, "-m", "pytest", "tests/test_cuda.py"],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
    )
    claim_process()
    print(f"\n{torch.cuda.get_device_name()}, {os.cpu_count()} cores, torch {torch.__version__}\n")
    print(timings(Workload()))
    if tests.returncode:
        sys.exit("gpu-check: CUDA tests failed, so do not publish these timings")


if __name__ == "__main__":
    main()
