"""The GPU against the CPU. Without one, `test_devices.py` runs these on a pretend GPU."""

import sys
from functools import cache

import numpy as np
import pytest
import torch
from transformers import AutoModelForObjectDetection, Dinov2Config, Dinov2Model

from rotbench import evaluate, load_dataset, load_detector, robust
from rotbench.datasets.results import read_results
from rotbench.evaluation.staging import Staging
from rotbench.geometry import AngleSet
from rotbench.methods.pooled_view import PooledView
from rotbench.methods.steer import orientation
from rotbench.models.assembled import HEADS
from rotbench.training.angles import Example, Picture
from rotbench.training.cache import FeatureCache
from rotbench.training.checkpoint import Checkpoint, Progress
from rotbench.training.inputs import Inputs
from rotbench.training.labels import Labeller
from rotbench.training.recipes import Schedule
from rotbench.training.step import Stepper
from tests import blobs
from tests.helpers import LIGHT, assert_same_detections, read_csv, read_json, texture
from tests.networks import random_detector, random_detr, write_photos
from tests.test_stock_models import save_transformers_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

IS_PRETEND = "pretend_gpu" in sys.modules


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("head", HEADS)
def test_detections_agree(head):
    detector, image = random_detector(f"{head}:resnet18"), texture(150, 100)
    on_cpu = robust(detector, "ours8-untuned")(image)
    assert_same_detections(
        robust(detector.to("cuda"), "ours8-untuned")(image), on_cpu, pixels=0.5, score=1e-2
    )


@pytest.mark.parametrize("name", ["detr", "fasterrcnn"])
def test_a_sweep_in_mixed_batches_agrees(name, tmp_path, no_plots):
    detector = random_detr() if name == "detr" else random_detector("fasterrcnn:resnet18")
    images = [texture(100 - 9 * seed, 50 + 11 * seed, seed) for seed in range(4)]
    dataset = load_dataset(write_photos(tmp_path / "in", images))
    for device in ("cpu", "cuda"):
        evaluate(dataset, detector.to(device), "tta4", "30", size=96, out=tmp_path / device)
    on_cpu, on_gpu = (
        read_results(path, dataset, as_written=True)
        for path in sorted(tmp_path.glob("c*/detections/*.json"))
    )
    for index in range(4):
        assert_same_detections(on_gpu.in_sample(index), on_cpu.in_sample(index), 0.5, 1e-2)


@pytest.mark.skipif(IS_PRETEND, reason="takes minutes on a CPU")
@pytest.mark.parametrize("name", ["detr", "fasterrcnn"])
@torch.no_grad()
def test_a_mixed_batch_agrees_at_full_size(name):
    detector = random_detr() if name == "detr" else random_detector("fasterrcnn:resnet18")
    sizes = [(1333, 750), (800, 1067), (1420, 1390)]
    images = [texture(*size) for size in sizes]
    on_cpu = list(map(detector.detect, images))
    detector.to("cuda")
    on_gpu = detector.detect_in(detector.backbone.maps_of_each(images), sizes)
    for found, expected in zip(on_gpu, on_cpu, strict=True):
        assert_same_detections(found, expected, pixels=0.5, score=1e-2)


def test_steers_encoder_obeys_the_device_beside_a_function_and_agrees(monkeypatch):
    def random_encoder(*_):
        torch.manual_seed(0)
        return Dinov2Model(Dinov2Config(hidden_size=orientation.WIDTH, num_attention_heads=6))

    def recording(*arguments):
        tokens[encoder(arguments[-1])[0].device.type] = found = describe(*arguments)
        return found

    monkeypatch.setattr("rotbench.models.hub.load_pretrained", random_encoder)
    describe, tokens = orientation.describe, {}
    encoder = cache(orientation._encoder.__wrapped__)
    monkeypatch.setattr(orientation, "_encoder", encoder)
    monkeypatch.setattr(orientation, "describe", recording)
    for device in ("cpu", "cuda"):
        robust(blobs.detect, "steer", device=device)(texture(150, 100))
    np.testing.assert_allclose(tokens["cuda"], tokens["cpu"], atol=1e-2)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@torch.no_grad()
def test_shorter_types_agree(precision):
    detector, image = random_detector("fcos:resnet18"), texture(150, 100)
    exact = detector.backbone([image])[-1]
    rounded = detector.to("cuda").configured(100, precision).backbone([image])[-1].cpu()
    assert (rounded - exact).norm() < 0.05 * exact.norm()


@pytest.mark.skipif(IS_PRETEND, reason="takes minutes on a CPU")
@pytest.mark.parametrize("head", HEADS)
def test_mixed_precision_learns(head, blocks, tmp_path, rotbench, untrained_backbones):
    options = "--model", f"{head}:resnet18", *LIGHT, "--size", 96, "--method", "ours4"
    rotbench("train", blocks, *options, "--epochs", 30, "--out", tmp_path / "out")
    losses = [float(row["loss"]) for row in read_csv(tmp_path / "out" / "log.csv")]
    assert losses[-1] < losses[0]


@pytest.fixture
def untrained_backbones(monkeypatch):
    from rotbench.models import backbones
    from tests.helpers import randomise_norms

    resnet = backbones._resnet
    monkeypatch.setattr(backbones, "_resnet", lambda name, _: randomise_norms(resnet(name, False)))


@pytest.mark.parametrize("options", [(), ("--cache-gb", 1e-4), ("--train-backbone",)])
def test_training_keeps_its_angles_and_writes_a_model_that_the_cpu_opens(
    options, blocks, tmp_path, rotbench, untrained_backbones, no_plots
):
    model = "--model", "fcos:resnet18", *LIGHT, "--size", 48, "--method", "ours4"
    rotbench("train", blocks, *model, *options, "--epochs", 3, "--out", tmp_path / "out")
    assert read_json(tmp_path / "out" / "model.json")["training"]["angles_a_photo"] == 3
    assert load_detector(tmp_path / "out", device="cpu").classes == ("red", "green", "blue")
    # Of a cache that cannot hold every angle, only the uprightness score is written.
    assert (len(list(tmp_path.glob("feature-cache/*"))) > 1) == (not options)


def stepper_and_batch(head, device, blocks):
    staging, detector = Staging(AngleSet()), random_detector(f"{head}:resnet18").to(device)
    inputs = Inputs(detector, staging, FeatureCache(None, 0))
    schedule = Schedule(False, True, epochs=1, batch_size=2, steps_per_epoch=99, learning_rate=1e-3)
    examples = [
        Example(Picture(photo, 30 * photo, sample=sample), PooledView(0.0))
        for photo, sample in enumerate(load_dataset(blocks).samples[:2])
    ]
    stepper = Stepper(inputs, Labeller(staging, [0, 1, 1]), schedule, parts=1)
    return stepper, [(example, inputs.fetch(example)) for example in examples]


def weights_of(stepper):
    return torch.cat([weight.detach().flatten().cpu() for weight in stepper.network.parameters()])


@pytest.mark.parametrize("head", HEADS)
def test_a_mixed_precision_step_moves_the_weights(head, blocks):
    stepper, batch = stepper_and_batch(head, "cuda", blocks)
    before = weights_of(stepper)
    assert stepper.step(0, batch, 2) > 0
    assert weights_of(stepper).isfinite().all() and not torch.equal(before, weights_of(stepper))


@pytest.mark.parametrize("is_loaded", [False, True])
def test_deformable_detr_asks_the_hub_for_no_kernel(is_loaded, tmp_path, monkeypatch):
    """transformers swaps in compiled code from there, whenever a model on CUDA changes its mode."""
    save_transformers_model("deformable", tmp_path)
    asked = []
    monkeypatch.setattr(
        "transformers.modeling_utils.kernelize",
        lambda model, **_: asked.append(model.device.type) or setattr(model, "_use_kernels", True),
        raising=False,
    )
    model = AutoModelForObjectDetection.from_pretrained(tmp_path) if is_loaded else tmp_path
    detector = load_detector(model, device="cuda")
    detector.head.train()
    detector.head.eval()
    assert len(detector(texture(96, 64))) and "cuda" not in asked


def test_float16_resumes_from_a_cpu_and_takes_an_empty_share(blocks, monkeypatch):
    on_cpu, batch = stepper_and_batch("fcos", "cpu", blocks)
    on_cpu.step(0, batch, 2)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    stepper, batch = stepper_and_batch("fcos", "cuda", blocks)
    assert stepper.scaler.is_enabled()
    Checkpoint.take(on_cpu, Progress()).restore(stepper)
    assert torch.equal(weights_of(stepper), weights_of(on_cpu))
    with monkeypatch.context() as patch:
        patch.setattr("rotbench.training.step.world_size", lambda: 2)
        patch.setattr(torch.distributed, "all_reduce", lambda flat: flat.add_(1))
        assert stepper.step(1, [], 1) == 1
    before = weights_of(stepper)
    assert not torch.equal(before, weights_of(on_cpu))
    # The scale starts too high, and steps are skipped while it comes down.
    assert any(
        stepper.step(number, batch, 2) and not torch.equal(before, weights_of(stepper))
        for number in range(2, 14)
    )


@pytest.mark.skipif(not IS_PRETEND, reason="only the pretend GPU counts")
@pytest.mark.parametrize("method", ["vanilla", "tta4"])
@pytest.mark.parametrize("name", ["detr", "fasterrcnn"])
def test_32_images_take_few_launches_and_under_a_wait_each(name, method, tmp_path):
    from scripts.bench.pretend import counted_sweep

    detector = random_detr() if name == "detr" else random_detector("fasterrcnn:resnet18")
    images = [texture(30 + seed, 64 - seed, seed) for seed in range(32)]
    dataset = load_dataset(write_photos(tmp_path, images))
    launches, waits = counted_sweep(detector.to("cuda"), method, dataset, size=48)
    alone, _ = counted_sweep(detector, method, dataset, size=48, images=1)
    assert launches < alone / 4 and 0 < waits < 1
