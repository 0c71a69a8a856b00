"""The contract that every line of `RUNTIMES` keeps, and a runtime from outside the package too."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from copy import deepcopy

import cv2
import numpy as np
import pytest
import torch
import transformers
from torchvision import models

from examples import template_runtime
from rotbench import Detector, evaluate, load_detector, robust
from rotbench.detector import TrainingRecord
from rotbench.models import saved
from rotbench.models.runtimes import RUNTIMES
from rotbench.models.runtimes import transformers as hub_runtime
from rotbench.models.runtimes.onnx_session import Session
from tests import blobs, stand_ins
from tests.helpers import BLOBS, assert_same_detections, save_image, texture, write_coco
from tests.stand_ins import save_transformers, tiny_transformers

IMAGE, OTHER = texture(90, 61), texture(45, 70, seed=1)
MOBILENET = "fasterrcnn_mobilenet_v3_large_320_fpn"


def trained_folder(folder):
    detector = load_detector(save_transformers("detr", folder / "start"))
    detector.training = TrainingRecord("vanilla", "auto")
    saved.save_network(detector, folder / "trained", {})
    return folder / "trained", {}


def torchvision_name(folder):
    torch.manual_seed(0)
    model = models.get_model(MOBILENET, weights=None, weights_backbone=None, num_classes=3)
    torch.save(model.state_dict(), folder / "weights.pth")
    return MOBILENET, {"weights": folder / "weights.pth"}


def hub_id(folder):
    """transformers takes a folder for an id, so this needs no network."""
    save_transformers("rt_detr", folder / "someone/model")
    return "someone/model", {}


def loaded_transformers(folder):
    model, processor = tiny_transformers("rt_detr")
    return model, {"processor": processor}


def pipeline(folder):
    model, processor = tiny_transformers("yolos")
    return transformers.pipeline("object-detection", model, image_processor=processor), {}


# For each runtime's `usage`: from a folder to a model, and what else `load_detector` needs.
CASES = {
    "py:MODULE:NAME": lambda folder: (BLOBS, {}),
    "a Hugging Face folder": lambda folder: (save_transformers("yolos", folder), {}),
    "a trained folder": trained_folder,
    "FILE.onnx": lambda folder: (stand_ins.write_yolo(folder / "a.onnx"), {}),
    "a torchvision detector such as fasterrcnn_resnet50_fpn": torchvision_name,
    "a Hugging Face id": hub_id,
    "a pipeline or a wrapped model": pipeline,
    "a loaded Ultralytics model": lambda folder: (stand_ins.YOLO(), {}),
    "a loaded torchvision model": lambda folder: (stand_ins.tiny_torchvision(), {}),
    "a loaded transformers model": loaded_transformers,
    "a function": lambda folder: (blobs.detect, {}),
    template_runtime.RUNTIME.usage: lambda folder: (
        save_image(folder / "a.png", IMAGE[:9, :9]),
        {},
    ),
}
TABLE = [template_runtime.RUNTIME, *RUNTIMES]


@pytest.fixture(scope="module", params=TABLE, ids=lambda runtime: runtime.usage)
def loaded(request, tmp_path_factory):
    """A runtime's detector, loaded twice."""
    runtime, folder = request.param, tmp_path_factory.mktemp("model")
    assert runtime.usage in CASES, "every runtime needs a case"
    model, options = CASES[runtime.usage](folder)
    given = str(model) if hasattr(model, "suffix") else model
    assert next(one for one in TABLE if one.accepts(given)) is runtime
    with pytest.MonkeyPatch.context() as patch, chdir(folder):
        # Within its folder, the id would be taken for that folder.
        patch.setattr(
            "rotbench.models.load.RUNTIMES", [runtime] if "id" in runtime.usage.split() else TABLE
        )
        return [load_detector(model, device="cpu", **options) for _ in range(2)]


@pytest.fixture
def detector(loaded):
    return loaded[0]


@pytest.mark.parametrize("image", [IMAGE, OTHER, texture(5, 3), np.zeros((40, 33, 3), np.uint8)])
def test_any_image_gives_named_boxes_within_it(detector, image):
    before = image.copy()
    found = robust(detector, "tta2", size=max(*image.shape, 16))(image)
    assert isinstance(detector, Detector) and np.array_equal(image, before)
    assert (found.xyxy >= 0).all() and (found.xyxy <= image.shape[1::-1] * 2).all()
    assert detector.classes is None or set(found.class_names) <= set(detector.classes)


def test_equal_models_have_one_fingerprint_and_result(loaded):
    first, second = loaded
    assert first.name == second.name and first.fingerprint == second.fingerprint
    assert_same_detections(first.detect(IMAGE), second.detect(IMAGE), 1e-6, 1e-9)


def test_a_limit_is_kept_by_a_twin_alone(detector):
    assert len(robust(detector, "vanilla", max_detections=1, size=90)(IMAGE)) == 1
    assert detector.max_detections == 100


def test_batches_and_threads_change_nothing(detector):
    images = [IMAGE, OTHER] * 2
    alone = [detector.detect(image) for image in images]
    with ThreadPoolExecutor(4) as pool:
        shared = [*pool.map(detector.detect, images), *detector.detect_batch(images)]
    for first, second in zip(alone * 2, shared, strict=True):
        assert_same_detections(first, second)


def test_copies_of_a_used_detector_agree(detector):
    expected = detector.detect(IMAGE)
    for twin in (pickle.loads(pickle.dumps(detector)), deepcopy(detector)):
        assert_same_detections(twin.detect(IMAGE), expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_agrees(detector):
    expected, context = detector.detect(IMAGE), multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(detector.detect(IMAGE)), daemon=True)
    child.start()
    assert ours.poll(60)
    assert_same_detections(ours.recv(), expected)
    child.join()


def spy_on_network(detector, monkeypatch):
    """A list that gains the red channel of each tensor that reaches the model."""
    seen = []

    def spy(owner, name, pixels_of):
        real = getattr(owner, name)

        def record(*arguments, **options):
            seen.append(np.array(pixels_of(*arguments, **options))[0, 0])
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, record)

    if detector.backbone is not None:
        spy(type(detector.backbone), "_maps", lambda backbone, network, batch: batch.numpy())
    elif isinstance(detector, hub_runtime.BlackBox):
        spy(detector.model, "forward", lambda pixel_values: pixel_values.numpy())
    elif hasattr(detector, "function"):
        spy(detector, "function", lambda image: image.transpose(2, 0, 1)[None])
    elif isinstance(detector, template_runtime.TemplateDetector):
        spy(cv2, "matchTemplate", lambda image, *rest: image.transpose(2, 0, 1)[None])
    else:
        spy(stand_ins.RedFinder, "forward", lambda module, batch: batch.numpy())
        spy(Session, "run", lambda session, inputs: inputs["images"])
    return seen


def assert_one_scale(detector, folder, monkeypatch):
    pixels = np.full((80, 120, 3), 128, np.uint8)
    cv2.circle(pixels, (60, 40), 30, (255, 255, 255), -1)
    labels = write_coco(
        folder,
        [{"bbox": [30, 10, 60, 60]}],
        (120, 80),
        pixels,
        classes=(detector.classes or ["red"])[:1],
    )
    seen = spy_on_network(detector, monkeypatch)
    expected = 60.5 * detector.scale_at_any_angle((120, 80))
    for angle in (0, 20, 45, 90):
        seen.clear()
        evaluate(labels, detector, "vanilla", [angle], out=False)
        # The disc's edge is halfway from the grey round it to its own white.
        is_disc = seen[0] > seen[0].min() + 0.75 * np.ptp(seen[0])
        if detector.input_size:
            assert seen[0].shape[::-1] == detector.input_size
        sides = is_disc.any(axis=0).sum(), is_disc.any(axis=1).sum()
        assert sides == pytest.approx((expected, expected), abs=1.5, rel=0.03), angle


def test_an_object_keeps_its_size_at_every_angle(detector, tmp_path, monkeypatch, no_plots):
    assert_one_scale(detector, tmp_path, monkeypatch)


def with_fixed_input(image):
    return blobs.detect(image)


with_fixed_input.input_size = (96, 64)


@pytest.mark.parametrize(
    "make",
    [
        lambda path: with_fixed_input,
        lambda path: stand_ins.write_yolo(path, stand_ins.ANY_SIZE),
        lambda path: stand_ins.write_detr(path, names=stand_ins.NAMES),
        lambda path: stand_ins.write_detr(
            path, stand_ins.ANY_SIZE, imgsz=100, names=stand_ins.NAMES
        ),
    ],
    ids=["fixed function", "dynamic YOLO", "static DETR", "dynamic DETR"],
)
def test_so_it_does_in_the_other_kinds_of_input(make, tmp_path, monkeypatch, no_plots):
    assert_one_scale(load_detector(make(tmp_path / "a.onnx")), tmp_path, monkeypatch)
