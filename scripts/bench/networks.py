"""Feature pooling and whole sweeps, against the direct version."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from torchvision import models
from torchvision.ops import box_convert
from torchvision.transforms.functional import InterpolationMode, normalize, resize, rotate

import rotbench
from rotbench.evaluation.rows import Row
from rotbench.evaluation.staging import Staging
from rotbench.evaluation.sweep import Sweep
from rotbench.geometry import around_circle, box_iou
from rotbench.methods import make_method
from rotbench.methods.pooled_maps import pool_views
from rotbench.methods.pooled_view import PooledView
from rotbench.methods.scaled_image import ScaledImage
from rotbench.models import load_detector
from rotbench.models.devices import choose_device
from rotbench.models.heads.neck import run_pyramid
from rotbench.models.hub import load_pretrained
from scripts.bench import direct, inputs
from scripts.bench.harness import Comparison

METHODS, ANGLES = ("vanilla", "tta4", *(f"ours{n}-untuned" for n in (4, 8, 16))), range(0, 360, 30)
SWEEP_SIZE, SWEEP_GOALS = 512, {"DETR": 8, "Faster R-CNN": 4}
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def stock_model(name: str):
    """Faster R-CNN has an ImageNet backbone and a seeded random head, which costs the same."""
    if name == "DETR":
        model = load_pretrained(transformers.AutoModelForObjectDetection, "facebook/detr-resnet-50")
    else:
        torch.manual_seed(0)
        model = models.detection.fasterrcnn_resnet50_fpn(weights_backbone=None)
        pretrained = timm.create_model("resnet50.tv_in1k", pretrained=True).state_dict()
        model.backbone.body.load_state_dict(
            {k: v for k, v in pretrained.items() if not k.startswith("fc.")}
        )
        # As with a trained head, some scores pass the floor, and none is for COCO's unused slots.
        scorer = model.roi_heads.box_predictor.cls_score.requires_grad_(False)
        slots = models.detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
        scorer.weight *= 10
        scorer.bias[torch.tensor([name == "N/A" for name in slots])] = -100
        model.transform.resize = lambda image, target: (image, target)
    torch.set_grad_enabled(False)
    return model.eval().to(choose_device())


def as_tensor(image: np.ndarray) -> torch.Tensor:
    return torch.tensor(image, device=choose_device()).permute(2, 0, 1) / 255


def read_photo(source: Path, size: int) -> np.ndarray:
    return ScaledImage(rotbench.load_dataset(source).samples[0].read(), size / 640).pixels


def our_features(source: Path, size: int):
    detector, image = load_detector(stock_model("Faster R-CNN")), read_photo(source, size)
    pool = PooledView(0.0, around_circle(16))
    detector.detect(image[:256, :256])

    def work():
        [(maps, _, _)] = pool_views(detector.backbone, ScaledImage(image), [pool])
        return [m.cpu().numpy() for m in run_pyramid(detector.fast_head.neck, maps).values()]

    return work


def direct_features(source: Path, size: int):
    network, image = stock_model("Faster R-CNN").backbone, read_photo(source, size)
    network(as_tensor(image[:256, :256])[None])
    network.body = direct.PooledBackbone(network.body)
    network.body.views = 16
    return lambda: [
        m.cpu().numpy() for m in network(normalize(as_tensor(image), MEAN, STD)[None]).values()
    ]


def decorrelation(ours: list[np.ndarray], peer: list[np.ndarray]) -> float:
    """1 less the correlation about each channel's mean, on the worst level: 1 if unrelated."""
    centred = ([(m - m.mean((2, 3), keepdims=True)).ravel() for m in own] for own in (ours, peer))
    return max(1 - np.corrcoef(a, b)[0, 1] for a, b in zip(*centred, strict=True))


def pooling(data: Path, work: Path) -> Iterator[Comparison]:
    source = inputs.one_photo(data, work)
    for size in (128, 640):
        sides = partial(our_features, source, size), partial(direct_features, source, size)
        label, goal = f"{size} x {size * 3 // 4}", 2 if size == 640 else None
        yield Comparison(
            "ours16, ResNet-50 FPN", label, "direct", *sides, decorrelation, 0.35, goal=goal
        )


def stock_detect(model, pixels: torch.Tensor):
    """Boxes, scores and labels, with no resizing."""
    if isinstance(model, models.detection.FasterRCNN):
        return tuple(map(model([pixels])[0].get, ("boxes", "scores", "labels")))
    outputs = model(normalize(pixels, MEAN, STD)[None])
    scores, labels = outputs.logits[0].softmax(1)[:, :-1].max(1)
    sides = scores.new_tensor(pixels.shape[:0:-1] * 2)
    return box_convert(outputs.pred_boxes[0], "cxcywh", "xyxy") * sides, scores, labels


def our_vanilla(name: str, source: Path):
    detector, image = load_detector(stock_model(name)), read_photo(source, 640)
    return lambda: [detector.detect(image).xyxy]


def stock_vanilla(name: str, source: Path):
    model, image = stock_model(name), read_photo(source, 640)
    return lambda: [stock_detect(model, as_tensor(image))[0].cpu().numpy()]


def vanilla(data: Path, work: Path) -> Iterator[Comparison]:
    source = inputs.one_photo(data, work)
    for name in SWEEP_GOALS:
        sides = partial(our_vanilla, name, source), partial(stock_vanilla, name, source)
        yield Comparison(f"vanilla, {name}", "640 x 480", "stock", *sides, iou_lost, 0.05)


def our_sweep(name: str, source: Path):
    detector, dataset = load_detector(stock_model(name)), rotbench.load_dataset(source)
    rows = [Row(name, detector, make_method(method), SWEEP_SIZE) for method in METHODS]
    detector.detect(dataset.samples[0].read()[:256, :256])

    def run():
        staging = Staging(rotbench.AngleSet(tuple(ANGLES)))
        sweep = Sweep(dataset, rows, staging, Path(tempfile.mkdtemp(dir=source.parent)))
        sweep.run()
        [result] = sweep.results()
        return [
            result.detections(trial, sweep.names).xyxy for trial in range(len(rows) * len(ANGLES))
        ]

    return run


def direct_sweep(name: str, source: Path):
    model, sample = stock_model(name), rotbench.load_dataset(source).samples[0]
    holder, part = (model.model.backbone, "model") if name == "DETR" else (model.backbone, "body")
    setattr(holder, part, backbone := direct.PooledBackbone(getattr(holder, part)))
    detect = partial(stock_detect, model)

    def run():
        photo, scale, results = as_tensor(sample.read()), SWEEP_SIZE / max(sample.size), []
        for method in METHODS:
            backbone.views = int(method[4:].partition("-")[0]) if method.startswith("ours") else 1
            for angle in ANGLES:
                turned = rotate(photo, angle, InterpolationMode.BILINEAR, expand=True)
                pixels = resize(turned, [round(side * scale) for side in turned.shape[1:]])
                boxes, _, _ = direct.tta4(detect, pixels) if method == "tta4" else detect(pixels)
                results.append(boxes.cpu().numpy() / scale)
        return results

    detect(as_tensor(sample.read()[:256, :256]))
    return run


def iou_lost(ours: list[np.ndarray], peer: list[np.ndarray]) -> float:
    """1 less the mean IoU of each of the peer's boxes with our nearest, under the worst method."""
    ious = [box_iou(b, a).max(axis=1, initial=0).mean() for a, b in zip(ours, peer, strict=True)]
    by_method = [ious[start : start + len(ANGLES)] for start in range(0, len(ious), len(ANGLES))]
    return 1 - np.mean(by_method, axis=1).min()


def sweep(name: str, data: Path, work: Path) -> Iterator[Comparison]:
    source, model = inputs.one_photo(data, work), ["facebook/detr-resnet-50"]
    if name != "DETR":
        torch.save(stock_model(name).state_dict(), work / "weights.pth")
        model = ["fasterrcnn_resnet50_fpn", "--weights", str(work / "weights.pth")]
    options = "--method", ",".join(METHODS), "--angles", "0:360:30", "--size", SWEEP_SIZE
    yield Comparison(
        f"sweep, {name}",
        f"1 image, size {SWEEP_SIZE}",
        "direct",
        partial(our_sweep, name, source),
        partial(direct_sweep, name, source),
        iou_lost,
        # Untuned heads make much of the different padding. Unrelated boxes lose about 0.75.
        tolerance=0.6,
        command=("eval", source, "--model", *model, *options, "--out", work / "run"),
        goal=SWEEP_GOALS[name],
    )
