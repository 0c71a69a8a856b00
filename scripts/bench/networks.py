"""Networks on a CPU beside OpenVINO, the stock models and the direct version; and a GPU's counts.

Each side first runs one small image, so a cold run is one in which every shape is new.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torchvision.transforms.functional import normalize

from rotbench import AngleSet, Rotation, load_dataset
from rotbench.datasets import Dataset
from rotbench.detector import Detector
from rotbench.evaluation.rows import Row
from rotbench.evaluation.staging import Staging
from rotbench.evaluation.sweep import Sweep
from rotbench.geometry import around_circle, box_iou
from rotbench.methods import make_method
from rotbench.methods.pooled_maps import pool_views
from rotbench.methods.pooled_view import PooledView
from rotbench.methods.scaled_image import ScaledImage
from rotbench.methods.view_cache import ViewCache
from rotbench.methods.views import Views
from rotbench.models import load_detector
from rotbench.models.heads.neck import run_pyramid
from rotbench.models.split import Found
from scripts.bench import direct, exported, inputs, pretend
from scripts.bench.harness import Comparison, measure
from scripts.bench.stock import (
    DETR,
    DETR_NAME,
    MEAN,
    MODELS,
    RCNN,
    STD,
    as_tensor,
    at_a_random_angle,
    scale_of,
    stock_detect,
    stock_model,
)

METHODS = ("vanilla", "tta4", *(f"ours{n}-untuned" for n in (4, 8, 16)))
# Any sweep whose step divides 90 degrees is made of such fours.
ANGLES = (30, 120, 210, 300)
SMALL_IMAGE = np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype=np.uint8)
# What `counts` measures at commit d6bd1a0, before views were batched across images.
UNBATCHED_LAUNCHES = {DETR: {"vanilla": 466, "tta4": 1614}, RCNN: {"vanilla": 405, "tta4": 1302}}
_COMPARED_BOXES = 10


def our_detector(name: str) -> Detector:
    detector = load_detector(stock_model(name), device="cpu")
    ViewCache(ScaledImage(SMALL_IMAGE)).detect([(detector, PooledView(0.0, (0.0, 45.0)))])
    return detector


def described(images: int, size: int | None) -> str:
    return f"{images} images, {f'size {size}' if size else 'full size'}"


def best_first(found: Found) -> np.ndarray:
    boxes, scores, _ = found
    return boxes[scores.argsort(descending=True)].cpu().numpy()


def iou_lost(ours: Sequence[list[np.ndarray]], peer: Sequence[list[np.ndarray]]) -> float:
    """1 less the mean IoU of the peer's best boxes with our nearest, under the worst method."""
    means = []
    for our_trials, peer_trials in zip(ours, peer, strict=True):
        pairs = zip(our_trials, peer_trials, strict=True)
        ious = [box_iou(b[:_COMPARED_BOXES], a).max(axis=1, initial=0) for a, b in pairs]
        means.append(np.concatenate(ious).mean())
    return 1 - np.min(means)


def our_vanilla(name: str, source: Path, size: int | None):
    detect, images = our_detector(name).detect, _turned_images(source, size)
    return lambda: [[detect(image).xyxy for image in images]]


def openvino_vanilla(name: str, source: Path, size: int | None):
    detect, images = exported.whole(stock_model(name)), _turned_images(source, size)
    detect(SMALL_IMAGE)
    return lambda: [[best_first(detect(image)) for image in images]]


def stock_vanilla(name: str, source: Path, size: int | None):
    detect, images = partial(stock_detect, stock_model(name)), _turned_images(source, size)
    detect([as_tensor(SMALL_IMAGE)])
    return lambda: [[best_first(*detect([as_tensor(image)])) for image in images]]


def _turned_images(source: Path, size: int | None) -> list[np.ndarray]:
    return [at_a_random_angle(sample, size) for sample in load_dataset(source).samples]


def vanilla(data: Path, work: Path, size: int | None = 640, images: int = 8):
    source = inputs.repeated(data, work, images)
    for name in MODELS:
        row = partial(
            Comparison,
            f"vanilla at random angles, {name}",
            described(images, size),
            ours=partial(our_vanilla, name, source, size),
            disagreement=iou_lost,
            tolerance=0.02,
            seconds=8,
        )
        peer = partial(openvino_vanilla, name, source, size)
        yield row("OpenVINO in float32", peer=peer, must=1, aim=1.5)
        yield row("The stock model", peer=partial(stock_vanilla, name, source, size))


def swept(
    detector: Detector, dataset: Dataset, methods: Sequence[str], angles: AngleSet, size: int | None
) -> list[list[np.ndarray]]:
    """For each method, the boxes in each image at each angle."""
    rows = [Row(detector.name, detector, make_method(method), size) for method in methods]
    with tempfile.TemporaryDirectory() as folder:
        job = Sweep(dataset, rows, Staging(angles), Path(folder))
        job.run()
        results, count = job.results(), len(angles.fixed) or 1
    trials = np.arange(len(rows) * count).reshape(-1, count)
    return [[one.detections(t, job.names).xyxy for one in results for t in own] for own in trials]


def our_sweep(name: str, source: Path, size: int | None, methods: Sequence[str] = METHODS):
    return partial(swept, our_detector(name), load_dataset(source), methods, AngleSet(ANGLES), size)


def competent_sweep(name: str, source: Path, size: int | None):
    """OpenVINO, with rotbench's own tight canvases and pooling. Methods share an angle's views."""
    detector, samples = exported.split(stock_model(name)), load_dataset(source).samples
    methods = list(map(make_method, METHODS))
    detector.detect(SMALL_IMAGE)
    assert detector.backbone.identity

    def run():
        results = [[] for _ in methods]
        for sample in samples:
            photo = sample.read()
            for angle in ANGLES:
                turned = Rotation.of(angle, sample.size).image(photo)
                cache = ViewCache(ScaledImage(turned, scale_of(sample, size)))
                views = Views(cache, detector)
                cache.detect(request for method in methods for request in method.requests(views))
                for own, method in zip(results, methods, strict=True):
                    own.append(method.result(views).detections.xyxy)
        return results

    return run


def sweep(data: Path, work: Path, size: int | None = 384, images: int = 8):
    source = inputs.repeated(data, work, images)
    for name in MODELS:
        yield Comparison(
            f"The sweep of five methods, {name}",
            f"{described(images, size)}, {len(ANGLES)} angles",
            "The competent peer",
            partial(our_sweep, name, source, size),
            partial(competent_sweep, name, source, size),
            iou_lost,
            # The sides resize at different angles, so some of their pixels differ by a level.
            tolerance=0.1,
            must=2.5,
            aim=4,
        )


def direct_sweep(name: str, source: Path, size: int | None):
    model, samples = stock_model(name), load_dataset(source).samples
    stock_detect(model, [as_tensor(SMALL_IMAGE)])
    return lambda: [
        list(map(best_first, own)) for own in direct.sweep(model, samples, METHODS, ANGLES, size)
    ]


def iou_lost_unpooled(ours: list, peer: list) -> float:
    """The direct version pads otherwise, which an untuned head on pooled maps makes much of."""
    return iou_lost(ours[:2], peer[:2])


def against_direct(data: Path, work: Path, size: int | None = 384, images: int = 8):
    source = inputs.repeated(data, work, images)
    for name in MODELS:
        yield Comparison(
            f"The sweep of five methods, {name}",
            f"{described(images, size)}, {len(ANGLES)} angles",
            "The direct version",
            partial(our_sweep, name, source, size),
            partial(direct_sweep, name, source, size),
            # A random head's boxes follow each pixel, and the two sides resample differently.
            iou_lost_unpooled if name == DETR else None,
            tolerance=0.25,
        )


def _read_photo(source: Path, size: int) -> np.ndarray:
    return ScaledImage(load_dataset(source).samples[0].read(), size / 640).pixels


def our_features(source: Path, size: int):
    detector, image = our_detector(RCNN), _read_photo(source, size)
    pool = PooledView(0.0, around_circle(16))

    @torch.no_grad()
    def work():
        [(maps, _, _)] = pool_views(detector.backbone, ScaledImage(image), [pool])
        return [level.numpy() for level in run_pyramid(detector.fast_head.neck, maps).values()]

    return work


def direct_features(source: Path, size: int):
    network, image = stock_model(RCNN).backbone, _read_photo(source, size)
    network(as_tensor(SMALL_IMAGE)[None])
    network.body = direct.PooledBackbone(network.body)
    network.body.views = 16
    pixels = normalize(as_tensor(image), MEAN, STD)[None]
    return lambda: [level.numpy() for level in network(pixels).values()]


def decorrelation(ours: list[np.ndarray], peer: list[np.ndarray]) -> float:
    """1 less the correlation about each channel's mean, on the worst level: 1 if unrelated."""
    centred = ([(m - m.mean((2, 3), keepdims=True)).ravel() for m in own] for own in (ours, peer))
    return max(1 - np.corrcoef(a, b)[0, 1] for a, b in zip(*centred, strict=True))


def pooling(data: Path, work: Path, size: int = 640) -> Iterator[Comparison]:
    source = inputs.one_photo(data, work)
    sides = partial(our_features, source, size), partial(direct_features, source, size)
    label = f"{size} x {size * 3 // 4}"
    yield Comparison(
        "ours16, ResNet-50 FPN", label, "The direct version", *sides, decorrelation, 0.35
    )


def in_a_process(*arguments: object):
    """A module on the CPU, as a user would start it: without what the benchmark has set."""
    set_here = "GOMP_SPINCOUNT", "KMP_BLOCKTIME"
    plain = {name: value for name, value in os.environ.items() if name not in set_here}
    command = [sys.executable, "-m", *map(str, arguments)]
    return lambda: subprocess.run(command, env=plain, check=True, capture_output=True).returncode


def memory(data: Path, work: Path, size: int | None = 512, images: int = 200):
    source = inputs.repeated(data, work, images)
    options = "--method", "vanilla", "--angles", "random", "--device", "cpu", "--out", work / "run"
    options += ("--size", size) if size else ()
    yield Comparison(
        "Peak memory of `eval`, DETR",
        f"{described(images, size)}, random angles",
        "The stock model",
        partial(in_a_process, "rotbench", "eval", source, "--model", DETR_NAME, *options),
        partial(in_a_process, "scripts.bench.stock", source, size or 0),
        must=1.5,
        aim=1,
        at_most=True,
        measure="memory",
    )


def counted(name: str, data: Path, size: int):
    pretend.start(pretend.tool_beside(data))
    model, dataset = stock_model(name), load_dataset(data / "coco")
    if name == RCNN:
        # Fewer proposals take the same launches, and much less of the CPU that stands in.
        model.rpn._post_nms_top_n["testing"] = 50
    detector = load_detector(model, device="cuda")
    methods = UNBATCHED_LAUNCHES[name]
    return lambda: {one: pretend.counted_sweep(detector, one, dataset, size) for one in methods}


def counts(data: Path, work: Path, size: int = 96) -> Iterator[Comparison]:
    has_tool = pretend.tool_beside(data).exists()
    for name, by_method in UNBATCHED_LAUNCHES.items():
        found = measure(partial(counted, name, data, size), 0).result if has_tool else {}
        target = "must" if name == DETR else "aim"
        for method, before in by_method.items():
            launches, waits = found.get(method, (0, 0))
            for unit, count, against, ceiling in (
                ("launches", launches, f"An eighth of {before:,}, unbatched", before / 8),
                ("waits", waits, "One wait", 1),
            ):
                yield Comparison(
                    f"{method} on the pretend GPU, {name}: {unit} an image",
                    described(32, size),
                    against,
                    partial(partial, float, count),
                    None,
                    at_most=True,
                    measure="count",
                    unmeasured="" if has_tool else "needs tools/pretend_gpu.py",
                    **{target: ceiling},
                )


def real_gpu(data: Path, work: Path) -> Iterator[Comparison]:
    row = partial(Comparison, ours=None, peer=real_gpu, unmeasured="see `make gpu-check`")
    yield row("vanilla on a real GPU", "full size", "Stock torchvision, batched", must=1.3, aim=2)
    yield row("The sweep on a real GPU", "full size", "The direct version", must=8, aim=16)


GROUPS = {"sweep": sweep, "vanilla": vanilla, "memory": memory, "counts": counts, "gpu": real_gpu}
ON_REQUEST = {
    "pooling": pooling,
    "direct": against_direct,
    **{f"{name}-full": partial(GROUPS[name], size=None) for name in ("sweep", "vanilla", "memory")},
}
