"""A view gives the same in any batch. The CPU stands in for a GPU here, with a GPU's batch size."""

import numpy as np
import pytest
import torch
from torchvision import models, ops

from examples.mirror_method import Mirror
from rotbench import AngleSet, Detections, Method, RotbenchError, load_dataset, load_detector
from rotbench.evaluation.rows import Row
from rotbench.evaluation.staging import Staging
from rotbench.evaluation.sweep import SCENE, Sweep
from rotbench.methods import batching, make_method
from rotbench.methods.method import SCENES, Result
from rotbench.models.heads.batched_rcnn import survivors
from rotbench.models.split import Backbone, SplitDetector
from tests.helpers import assert_same_detections, randomise_norms, texture
from tests.networks import random_detector, random_detr, write_photos
from tests.stand_ins import tiny_torchvision, tiny_transformers

# With odd and even numbers of coarse cells, and one that is smaller than a cell.
SIZES = [(150, 100), (70, 161), (96, 96), (201, 67), (20, 30)]
IMAGES = [texture(*size, seed) for seed, size in enumerate(SIZES)]


def mobilenet():
    torch.manual_seed(0)
    model = models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None, num_classes=3, rpn_score_thresh=0
    )
    return load_detector(randomise_norms(model).eval())


DETECTORS = {
    "fasterrcnn": lambda: random_detector("fasterrcnn:resnet18"),
    "torchvision": lambda: load_detector(tiny_torchvision(rpn_post_nms_top_n_test=200)),
    "detr": random_detr,
    "deformable_detr": lambda: random_detector("deformable_detr:resnet18"),
    "fcos": lambda: random_detector("fcos:resnet18"),
}


@pytest.fixture
def batch_size(monkeypatch):
    return lambda size: monkeypatch.setitem(batching.BATCH_SIZES, "cpu", size)


@pytest.fixture
def backbone_batches(monkeypatch):
    sizes, forward = [], Backbone.forward
    monkeypatch.setattr(
        Backbone, "forward", lambda self, images: sizes.append(len(images)) or forward(self, images)
    )
    return sizes


@pytest.fixture
def sweep(tmp_path):
    """Every trial's detections, for five photos of unlike shapes at two angles."""
    dataset = load_dataset(write_photos(tmp_path / "in", IMAGES))

    def run(detector, *methods):
        rows = [Row("model", detector, make_method(method), 96) for method in methods]
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        run.last = job = Sweep(dataset, rows, Staging(AngleSet((20.0, 90.0))), folder)
        job.run()
        trials = range(2 * len(rows))
        return [result.detections(trial, job.names) for result in job.results() for trial in trials]

    return run


def assert_all_same(first, second):
    for one, other in zip(first, second, strict=True):
        assert_same_detections(one, other, score=1e-4)


@pytest.mark.parametrize("name", DETECTORS)
@torch.no_grad()
def test_views_of_unlike_sizes_find_in_one_batch_what_they_find_alone(name):
    detector = DETECTORS[name]()
    assert detector.backbone.mixes_sizes
    together = detector.backbone.maps_of_each(IMAGES)
    for maps, image in zip(together, IMAGES, strict=True):
        torch.testing.assert_close(maps, detector.backbone([image]), atol=1e-3, rtol=1e-3)
    alone = list(map(detector.detect, IMAGES))
    found = detector.detect_in(together, SIZES)
    assert list(map(len, found)) == list(map(len, alone))
    assert_all_same(found, alone)


@pytest.mark.parametrize(
    "build",
    [
        mobilenet,
        lambda: random_detector("fcos:swin_t"),
        lambda: load_detector(tiny_transformers("detr", id2label={0: "a", 1: "b"})[0]),
    ],
)
@torch.no_grad()
def test_a_backbone_that_may_feel_its_canvas_gets_equal_sizes_only(build):
    detector, images = build(), [texture(96, 64, seed) for seed in range(3)]
    assert not detector.backbone.mixes_sizes
    found = detector.detect_in(detector.backbone.maps_of_each(images), [(96, 64)] * 3)
    assert_all_same(found, map(detector.detect, images))


@pytest.mark.parametrize("blends", [False, True])
def test_a_sweep_does_not_depend_on_the_batch_size(sweep, batch_size, backbone_batches, blends):
    detector, methods = random_detector("fcos:resnet18", blends), ("vanilla", "tta4", "ours4")
    alone, passes = sweep(detector, *methods), len(backbone_batches)
    batch_size(32)
    assert_all_same(sweep(detector, *methods), alone)
    assert passes == 40 and sorted(backbone_batches[passes:]) == [8, 32]


class Mirrored(Method):
    def plan(self, views):
        return [0, Mirror()]

    def run(self, views):
        found = Detections.join([views.detect_at(0), views.detect_in(Mirror())])
        return Result(found, scene="overhead")


def test_planned_views_of_any_kind_share_a_batch(sweep, batch_size, backbone_batches):
    detector = random_detector("fcos:resnet18")
    alone = sweep(detector, Mirrored())
    backbone_batches.clear()
    batch_size(32)
    assert_all_same(sweep(detector, Mirrored()), alone)
    assert backbone_batches == [20]


def test_a_sweep_keeps_each_trials_scene(sweep):
    sweep(random_detector("fcos:resnet18"), Mirrored(), "vanilla")
    expected = [SCENES.index("overhead")] * 2 + [np.nan] * 2
    np.testing.assert_equal(sweep.last.results()[0].costs[:, SCENE], expected)


@pytest.mark.parametrize("fits", [0, 3])
def test_a_head_that_runs_out_of_memory_gets_half_the_batch(sweep, batch_size, monkeypatch, fits):
    detector, detect_in, sizes = random_detector("fcos:resnet18"), SplitDetector.detect_in, []
    expected = sweep(detector, "vanilla")

    def limited(self, views, *rest):
        sizes.append(len(views))
        if len(views) > fits:
            raise torch.OutOfMemoryError
        return detect_in(self, views, *rest)

    monkeypatch.setattr(SplitDetector, "detect_in", limited)
    batch_size(8)
    if not fits:
        with pytest.raises(RotbenchError, match="lower --size"):
            sweep(detector, "vanilla")
        return
    assert_all_same(sweep(detector, "vanilla"), expected)
    assert sizes == [8, 4, 2, 2, 2, 2, 2]


def test_batches_keep_to_their_memory_and_part_upright_photos_from_wide_ones():
    sizes = [(1216, 800), (800, 1216)] * 30
    planned = batching.batches(sizes, 32, mixes_sizes=True)
    assert sorted(index for batch in planned for index in batch) == list(range(60))
    assert [{sizes[index] for index in batch} for batch in planned] == [{sizes[1]}, {sizes[0]}]
    assert max(map(len, batching.batches([(4096, 4096)] * 8, 32, mixes_sizes=True))) == 3
    assert batching.batches([(64, 32), (128, 64), (64, 32)], 32, False) == [[0, 2], [1]]


def test_suppression_in_rounds_equals_torchvisions():
    torch.manual_seed(0)
    corners = torch.rand(3, 300, 2) * 60
    boxes, is_real = torch.cat([corners, corners + 20], dim=2), torch.rand(3, 300) > 0.2
    # A chain in which each box overlaps only the next takes a round for each.
    boxes[0] = torch.tensor([0.0, 0, 20, 20]) + torch.arange(300)[:, None] * torch.tensor(
        [5, 0] * 2
    )
    is_real[0] = True
    for own, real, kept in zip(boxes, is_real, survivors(boxes, is_real, 0.5), strict=True):
        [places] = real.nonzero().T
        expected = places[ops.nms(own[places], -places.float(), 0.5)]
        assert kept.nonzero()[:, 0].tolist() == expected.tolist()
