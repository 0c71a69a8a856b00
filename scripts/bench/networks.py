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
from rotbench.benchmark.staging import Staging
from rotbench.benchmark.sweep import Sweep
from rotbench.detectors import as_detector
from rotbench.detectors.devices import choose_device
from rotbench.detectors.heads.neck import run_pyramid
from rotbench.geometry import box_iou
from rotbench.methods.pooling import pool_views
from rotbench.methods.robust import Robust
from rotbench.methods.spec import MethodSpec, Pool
from rotbench.methods.views import Views
from scripts.bench import direct
from scripts.bench.harness import Comparison

METHODS, ANGLES = ("vanilla", "tta4", "ours4", "ours8", "ours16"), range(0, 360, 30)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def stock_model(name: str):
    """Faster R-CNN has an ImageNet backbone and a seeded random head, which costs the same."""
    if name == "DETR":
        model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    else:
        torch.manual_seed(0)
        model = models.detection.fasterrcnn_resnet50_fpn(weights_backbone=None)
        pretrained = timm.create_model("resnet50.tv_in1k", pretrained=True).state_dict()
        model.backbone.body.load_state_dict(
            {k: v for k, v in pretrained.items() if not k.startswith("fc.")}
        )
        # Scores far enough apart for some to pass the floor, as a trained head's do.
        model.roi_heads.box_predictor.cls_score.weight.data *= 10
        model.transform.resize = lambda image, target: (image, target)
    torch.set_grad_enabled(False)
    return model.eval().to(choose_device())


def first_photo(data: Path) -> rotbench.Dataset:
    dataset = rotbench.load_dataset(data / "coco")
    dataset.samples = [next(sample for sample in dataset.samples if sample.size == (640, 480))]
    return dataset


def as_tensor(image: np.ndarray) -> torch.Tensor:
    return torch.tensor(image, device=choose_device()).permute(2, 0, 1) / 255


def our_features(data: Path):
    detector, image = as_detector(stock_model("Faster R-CNN")), first_photo(data).samples[0].read()
    pool = Pool(0.0, MethodSpec.parse("ours16").pooled)
    detector.detect(image[:256, :256])

    def work():
        [(_, maps)] = pool_views(detector.backbone, Views(image), [pool])
        return [m.cpu().numpy() for m in run_pyramid(detector.fast_head.neck, maps).values()]

    return work


def direct_features(data: Path):
    network, image = stock_model("Faster R-CNN").backbone, first_photo(data).samples[0].read()
    network(as_tensor(image[:256, :256])[None])
    network.body = direct.PooledBackbone(network.body)
    network.body.views = 16
    return lambda: [
        m.cpu().numpy() for m in network(normalize(as_tensor(image), MEAN, STD)[None]).values()
    ]


def cosine_distance(ours: list[np.ndarray], peer: list[np.ndarray]) -> float:
    pairs = ((a.ravel(), b.ravel()) for a, b in zip(ours, peer, strict=True))
    return max(1 - a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs)


def pooling(data: Path, work: Path) -> Iterator[Comparison]:
    sides = partial(our_features, data), partial(direct_features, data)
    yield Comparison("ours16, ResNet-50 FPN", "640 x 480", "direct", *sides, cosine_distance, 0.05)


def our_sweep(name: str, data: Path, work: Path, size: int):
    detector, dataset = as_detector(stock_model(name)), first_photo(data)
    rows = [Robust(detector, method, size=size) for method in METHODS]
    detector.detect(dataset.samples[0].read()[:256, :256])

    def run():
        staging = Staging(rotbench.AngleSet(tuple(ANGLES)))
        sweep = Sweep(dataset, rows, staging, Path(tempfile.mkdtemp(dir=work)))
        sweep.run()
        [result] = sweep.results()
        return [
            result.detections(shot, sweep.names).xyxy for shot in range(len(rows) * len(ANGLES))
        ]

    return run


def direct_sweep(name: str, data: Path, size: int):
    model, sample = stock_model(name), first_photo(data).samples[0]
    holder, part = (model.model.backbone, "model") if name == "DETR" else (model.backbone, "body")
    setattr(holder, part, backbone := direct.PooledBackbone(getattr(holder, part)))

    def detect(pixels: torch.Tensor):
        if name != "DETR":
            return tuple(map(model([pixels])[0].get, ("boxes", "scores", "labels")))
        outputs = model(normalize(pixels, MEAN, STD)[None])
        scores, labels = outputs.logits[0].softmax(1)[:, :-1].max(1)
        sides = scores.new_tensor(pixels.shape[:0:-1] * 2)
        return box_convert(outputs.pred_boxes[0], "cxcywh", "xyxy") * sides, scores, labels

    def run():
        photo, scale, results = as_tensor(sample.read()), size / max(sample.size), []
        for method in METHODS:
            backbone.views = int(method[4:]) if method.startswith("ours") else 1
            for angle in ANGLES:
                turned = rotate(photo, angle, InterpolationMode.BILINEAR, expand=True)
                pixels = resize(turned, [round(side * scale) for side in turned.shape[1:]])
                boxes, scores, _ = (
                    direct.tta4(detect, pixels) if method == "tta4" else detect(pixels)
                )
                results.append(boxes[scores.argsort(descending=True)].cpu().numpy() / scale)
        return results

    detect(as_tensor(sample.read()[:256, :256]))
    return run


def share_unmatched(ours: list[np.ndarray], peer: list[np.ndarray]) -> float:
    """The share of the peer's five best boxes that we lack, under the worst method."""
    missed = [
        (box_iou(theirs[:5], mine).max(axis=1, initial=0) < 0.5).mean()
        for mine, theirs in zip(ours, peer, strict=True)
    ]
    return np.reshape(missed, (len(METHODS), -1)).mean(axis=1).max()


def sweep(name: str, data: Path, work: Path, size: int = 512) -> Iterator[Comparison]:
    sides = partial(our_sweep, name, data, work, size), partial(direct_sweep, name, data, size)
    yield Comparison(
        f"sweep, {name}", f"1 image, size {size}", "direct", *sides, share_unmatched, 0.25
    )
