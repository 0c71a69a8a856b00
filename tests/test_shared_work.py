from dataclasses import replace

import numpy as np
import pytest
import torch

from rotbench import Rotation, evaluate, load_dataset
from rotbench.datasets.results import read_results
from rotbench.geometry import around_circle
from rotbench.images import encode_image, read_image
from rotbench.methods import batching, make_method, pooled_maps
from rotbench.methods.pooled_view import PooledView
from rotbench.methods.robust import robust
from rotbench.methods.scaled_image import ScaledImage
from rotbench.models.split import Backbone
from tests.helpers import assert_same_detections, texture, write_coco
from tests.networks import random_detector

IMAGE = texture(91, 60)


@pytest.fixture
def source(tmp_path):
    return write_coco(tmp_path / "in", [{"bbox": [9, 9, 30, 30]}], (91, 60), IMAGE, classes="ab")


@pytest.mark.parametrize("canvas", ["expand", "crop", "disc"])
@pytest.mark.parametrize("blends", [False, True])
def test_a_shared_sweep_equals_each_method_alone_on_each_image(
    source, tmp_path, no_plots, canvas, blends
):
    detector, methods = (
        random_detector("fcos:resnet18", blends),
        ["tta4", "ours4", "ours3@30-untuned", "ours8-untuned+tta2"],
    )
    evaluate(source, detector, methods, "30,120,300", canvas=canvas, size=91, out=tmp_path / "run")
    for method in methods:
        alone = robust(detector, method, size=91)
        for angle in (30, 120, 300):
            image = Rotation.of(angle, (91, 60), canvas).image(IMAGE)
            [path] = (tmp_path / "run" / "detections").glob(f"*_{method}_{angle}.json")
            shared = read_results(path, load_dataset(source), as_written=True).in_sample(0)
            assert_same_detections(shared, alone.detect(image), score=1e-4)


def test_five_methods_two_heads_and_four_angles_take_16_passes(source, tmp_path, no_plots, passes):
    detectors = [random_detector("atss:resnet18"), random_detector("fsaf:resnet18")]
    detectors[1].backbone.load_state_dict(detectors[0].backbone.state_dict())
    run = evaluate(
        source,
        detectors,
        "vanilla,tta4,ours4,ours8-untuned,ours16-untuned",
        "10:360:90",
        out=tmp_path / "run",
    )
    assert len(passes) == 16
    assert [(c.method, c.passes) for c in run.curves[:5]] == [
        *(("vanilla", 1), ("tta4", 4), ("ours4", 4), ("ours8-untuned", 8), ("ours16-untuned", 16))
    ]


def test_running_out_of_memory_shrinks_the_batch(monkeypatch):
    detect, forward, sizes = robust(random_detector("fcos:resnet18"), "ours4"), Backbone.forward, []
    expected = detect(IMAGE[:, :60])

    def fits_two(self, images):
        sizes.append(len(images))
        if len(images) > 2:
            raise torch.OutOfMemoryError
        return forward(self, images)

    monkeypatch.setitem(batching.BATCH_SIZES, "cpu", 4)
    monkeypatch.setattr(Backbone, "forward", fits_two)
    assert_same_detections(detect(IMAGE[:, :60]), expected)
    assert sizes == [4, 2, 2] and batching.BATCH_SIZES["cpu"] == 4


@torch.no_grad()
def test_a_blend_is_its_three_maps_by_np_rot90():
    """On sides of 32 n + 1 pixels, a ResNet's cells fall on each other under quarter turns."""
    detector, image = random_detector("fcos:resnet18", blends=True), texture(97, 97)
    backbone, blend = detector.backbone, detector.blend
    backbone.preprocessing = replace(backbone.preprocessing, multiple=1)
    blend.uprightness *= 0.3
    views = [backbone([np.rot90(image, turn).copy()]) for turn in range(4)]
    weights = torch.stack([(maps[-1].mean((0, 2, 3)) @ blend.uprightness) for maps in views])
    shown, weights = int(weights.argmax()), weights.softmax(0)
    assert weights.max() < 0.99
    view = PooledView(0.0, around_circle(4), blend)
    [(maps, angle, _)] = pooled_maps.pool_views(backbone, ScaledImage(image), [view])
    assert angle == 90 * shown
    for level, parts in enumerate(maps):
        turned = torch.cat([own[level].rot90(shown - k, (2, 3)) for k, own in enumerate(views)])
        mean = (turned * weights.view(-1, 1, 1, 1)).sum(0)
        expected = torch.stack([turned[shown], mean, turned.amax(0)])
        torch.testing.assert_close(parts, expected, atol=1e-3, rtol=1e-3)


def test_a_blend_finds_the_same_at_every_quarter_turn():
    detect = robust(random_detector("fcos:resnet18", blends=True), size=91)
    quarter = Rotation.of(90, (91, 60))
    assert_same_detections(detect(np.rot90(IMAGE)), detect(IMAGE).rotated(quarter))


@torch.no_grad()
def test_pooling_on_a_device_never_waits_for_a_value(passes):
    """The meta device has shapes and no values, so reading one back would be an error."""
    backbone, pool = random_detector("fcos:resnet18").backbone, PooledView(0.0, around_circle(8))
    [(expected, _, _)] = pooled_maps.pool_views(backbone, ScaledImage(IMAGE), [pool])
    backbone = random_detector("fcos:resnet18").backbone.to("meta")
    [(maps, _, _)] = pooled_maps.pool_views(backbone, ScaledImage(IMAGE), [pool])
    assert [level.shape for level in maps] == [level.shape for level in expected]
    assert all(level.is_meta for level in maps) and len(passes) == 16


@pytest.mark.parametrize("backbone", ["resnet18", "resnet50_dcn", "swin_t"])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@torch.no_grad()
def test_a_shorter_type_rounds_the_maps_and_leaves_the_detector_alone(backbone, precision):
    detector = random_detector(f"fcos:{backbone}")
    twin = detector.configured(7, precision)
    exact, rounded = (own.backbone([IMAGE])[-1] for own in (detector, twin))
    assert 0 < (rounded - exact).norm() < 0.05 * exact.norm()
    assert twin.fingerprint != detector.fingerprint and detector.max_detections == 100


def test_rotation_sets():
    assert make_method("ours5@45").offsets == (0, 22.5, 45, 315, 337.5)
    assert make_method("ours4+tta2").angles == (0, 180)


# JPEG's ringing fills each 16-pixel block that the edge crosses: 22 pixels a side at 30 degrees.
@pytest.mark.parametrize(("suffix", "slack"), [(".png", 3), (".jpg", 44)])
def test_views_are_cut_tight_round_a_turned_photo(tmp_path, suffix, slack):
    path = tmp_path / f"turned{suffix}"
    path.write_bytes(
        encode_image(Rotation.of(30, (400, 300)).image(texture(400, 300)), suffix, quality=75)
    )
    margins = np.subtract(ScaledImage(read_image(path)).rotation(330).size, (400, 300))
    assert margins.min() >= 0 and margins.max() <= slack


def test_a_night_scene_is_kept_whole():
    night = np.zeros((300, 400, 3), np.uint8)
    night[20:40, 30:50] = 255
    for image in (night, np.maximum(night, 5)):
        assert ScaledImage(image).rotation(45).size == Rotation.of(45, (400, 300)).size
