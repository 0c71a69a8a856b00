"""What every head and every backbone must do, on random weights."""

import copy
import shutil

import numpy as np
import pytest
import torch
from torchvision.models.detection.anchor_utils import AnchorGenerator

from examples.heatmap_head import KIND
from rotbench import Detections, Rotation, RotbenchError, load_detector
from rotbench.geometry import around_circle
from rotbench.methods.pooled_maps import pool_views
from rotbench.methods.pooled_view import PooledView
from rotbench.methods.robust import robust
from rotbench.methods.sampling import turn_back
from rotbench.methods.scaled_image import ScaledImage
from rotbench.models import assembled
from rotbench.models.backbones import BACKBONES, build_backbone
from rotbench.models.saved import save_network
from rotbench.models.split import Backbone, Preprocessing
from tests.helpers import assert_same_detections, texture
from tests.networks import random_detector

MODELS = [f"{head}:resnet18" for head in (*assembled.HEADS, "heatmap")]
MODELS += [f"fcos:{backbone}" for backbone in BACKBONES if backbone != "resnet18"]
IMAGE = texture(150, 100)


@pytest.fixture(scope="module", params=MODELS)
def detector(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(assembled.HEADS, "heatmap", KIND)
        yield random_detector(request.param)


def test_one_view_equals_the_plain_model(detector):
    steps = detector.backbone.preprocessing
    pixels = torch.tensor((IMAGE / 255 - steps.mean) / steps.std).float().permute(2, 0, 1)[None]
    with torch.no_grad():
        maps = detector.backbone.network(torch.nn.functional.pad(pixels, (0, 10, 0, 28)))
        maps = list(getattr(maps, "feature_maps", maps))[detector.backbone.stages]
        boxes, scores, labels = detector.head.detect(maps, (150, 100), 100)
    expected = Detections(
        boxes.clip(torch.zeros(4), torch.tensor([150, 100] * 2)),
        scores,
        np.array(["a", "b"])[labels],
    )
    assert_same_detections(robust(detector, "ours1")(IMAGE), expected, score=1e-4)


def test_declared_cell_centres_are_the_true_ones(detector):
    """The pixels that can change a cell lie evenly round its declared centre."""
    backbone, level = detector.backbone, detector.backbone.levels[0]
    if "swin" in detector.name:
        [patches] = [m for m in backbone.modules() if isinstance(m, torch.nn.Conv2d)]
        assert (patches.kernel_size, patches.stride, patches.padding) == ((4, 4), (4, 4), (0, 0))
        assert all(level.offset == level.stride / 2 for level in backbone.levels)
        return
    side = {4: 128, 8: 256, 16: 512, 32: 512}[level.stride]
    pixels, cell = torch.randn(4, 3, side, 32, requires_grad=True), side // level.stride // 2
    backbone.network(pixels)[backbone.stages][0][:, :, cell].sum().backward()
    [rows] = torch.where(pixels.grad.abs().sum(dim=(0, 1, 3)) > 0)
    assert (rows.min() + rows.max() + 1) / 2 == pytest.approx(
        level.stride * cell + level.offset, abs=0.25
    )


@pytest.mark.parametrize("angle", [90, 180, 22.5, 300])
def test_turned_back_maps_line_up_with_the_image_at_every_level(detector, angle):
    """Each cell of a view holds the point of the image that it shows."""
    backbone, size = detector.backbone, (290, 170)
    view, frame = Rotation.of(angle, size), Rotation.of(0, size)

    def cell_centres(level, rotation):
        columns, rows = (side // level.stride for side in backbone.padded(rotation.size))
        return np.dstack(np.meshgrid(range(columns), range(rows))) * level.stride + level.offset

    shown = [view.inverse.points(cell_centres(level, view)) for level in backbone.levels]
    maps = turn_back(
        backbone, [torch.tensor(m).float().permute(2, 0, 1)[None] for m in shown], view, frame
    )
    for level, turned in zip(backbone.levels, maps, strict=True):
        centres = cell_centres(level, frame)
        in_view = view.points(centres)
        is_inner = (
            (in_view >= level.stride) & (in_view <= np.subtract(view.size, level.stride))
        ).all(axis=2)
        assert is_inner.sum() > 15
        np.testing.assert_allclose(
            turned[0].permute(1, 2, 0).numpy()[is_inner], centres[is_inner], atol=1e-2
        )


def test_pooled_maps_have_the_plain_shape_and_are_never_below_it(detector):
    pools = [PooledView(0.0), PooledView(0.0, (0.0, 45.0, 90.0))]
    with torch.no_grad():
        pooled = pool_views(detector.backbone, ScaledImage(IMAGE), pools)
        maps = {view: own for own, _, [view] in pooled}
    for plain, pooled in zip(maps[pools[0]], maps[pools[1]], strict=True):
        assert pooled.shape == plain.shape and (pooled >= plain).all() and (pooled > plain).any()


def test_saving_moving_and_loading_change_nothing(detector, tmp_path):
    save_network(detector, tmp_path / "here", {})
    loaded = load_detector(shutil.move(tmp_path / "here", tmp_path / "there"), device="cpu")
    assert (loaded.fingerprint, loaded.training.method) == (detector.fingerprint, "ours4")
    assert np.array_equal(loaded(IMAGE).xyxy, detector(IMAGE).xyxy)
    shutil.rmtree(tmp_path / "there")


@pytest.mark.parametrize("counts", [(0, 0), (0, 2)])
def test_empty_targets_train(detector, counts):
    boxes = torch.tensor([[10.0, 10, 70, 80], [90, 20, 130, 50]])
    targets = [{"boxes": boxes[:count], "labels": torch.arange(count)} for count in counts]
    with torch.no_grad():
        maps = detector.backbone([IMAGE, IMAGE])
    head = copy.deepcopy(detector.head).train()
    loss = head.loss(maps, [(150, 100)] * 2, targets)
    loss.backward()
    gradients = [weight.grad for weight in head.parameters() if weight.grad is not None]
    assert (
        loss > 0 and all(g.isfinite().all() for g in gradients) and any(g.any() for g in gradients)
    )


@pytest.mark.parametrize("head", assembled.HEADS)
def test_geometry_under_bfloat16_equals_float32s_at_full_size(head, monkeypatch):
    detector, size, seen = random_detector(f"{head}:resnet18"), (64, 1344), []
    maps = [
        torch.rand(1, level.channels, size[1] // level.stride, size[0] // level.stride)
        for level in detector.backbone.levels
    ]

    def record(owner, name, pick):
        original = getattr(owner, name)

        def recording(*arguments, **options):
            result = original(*arguments, **options)
            seen.append(pick(result))
            return result

        monkeypatch.setattr(owner, name, recording)

    if head == "deformable_detr":
        record(detector.head.model.model, "gen_encoder_output_proposals", lambda pair: pair[1])
        record(detector.head.model.model.encoder, "get_reference_points", lambda points: points)
    elif hasattr(detector.head, "predict"):
        record(detector.head, "predict", lambda predicted: predicted.anchors)
    else:
        record(AnchorGenerator, "forward", lambda anchors: anchors[0])
    # A small object far down, where bfloat16 counts in eights.
    targets = [{"boxes": torch.tensor([[20.0, 1301, 26, 1307]]), "labels": torch.tensor([1])}]
    for is_mixed in (False, True):
        with torch.autocast("cpu", torch.bfloat16, is_mixed):
            assert detector.head.train().loss(maps, [size], targets).isfinite()
            boxes, _, _ = detector.head.eval().detect(maps, size, 100)
        assert boxes.dtype == torch.float32
    half = len(seen) // 2
    assert half and all(map(torch.equal, seen[:half], seen[half:], strict=True))
    assert all(anchors.dtype == torch.float32 for anchors in seen)


class Signed(torch.nn.Module):
    """A backbone whose features are all negative."""

    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 8, 8)

    def forward(self, pixels):
        return [-1 - self.conv(pixels).abs()]


def test_cells_outside_a_view_never_win():
    backbone = Backbone(Signed(), Preprocessing(), is_convolutional=False, can_fuse=False)
    turned = Rotation.of(45, (150, 100)).image(IMAGE)
    with torch.no_grad():
        [([pooled], _, _)] = pool_views(
            backbone, ScaledImage(turned), [PooledView(0.0, around_circle(8))]
        )
    assert pooled.isfinite().all() and pooled.max() <= -1


def test_deformable_convolutions_start_as_plain_ones():
    maps = []
    for name in ("resnet50", "resnet50_dcn"):
        with torch.no_grad():
            maps.append(build_backbone(name, 32, Preprocessing(), pretrained=True)([IMAGE])[0])
    torch.testing.assert_close(*maps, atol=2e-3, rtol=0)


def test_weights_that_fail_to_load_are_an_error(monkeypatch):
    def offline(*arguments, **options):
        raise OSError("no network")

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", offline)
    with pytest.raises(RotbenchError, match="cannot load its weights"):
        build_backbone("resnet18", 8, Preprocessing(), pretrained=True)
