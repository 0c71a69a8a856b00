import copy
import pickle
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torch.utils.data import DataLoader
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import masks_to_boxes
from torchvision.transforms import v2

from rotbench import RotbenchError, load_dataset, make_dataset
from rotbench.training.rotated_dataset import RotatedDataset
from tests.helpers import COLOURS, write_coco


def assert_boxes_fit_the_blocks(dataset, image, target, pixels=1.6):
    """The oracle is the picture itself: each class is a block of its own colour."""
    channels = [COLOURS.index(dataset.classes[label]) for label in target["labels"]]
    assert sorted(channels) == [0, 1, 2]
    seen = masks_to_boxes(image[channels] > 0.6) + torch.tensor([0, 0, 1, 1])
    assert (seen - target["boxes"]).abs().max() < pixels


def angles_of(loader):
    targets = [target for _, batch in loader for target in batch]
    return [target["angle"] for target in sorted(targets, key=lambda target: target["image_id"])]


def epochs_of(source, count, **options):
    dataset, epochs = RotatedDataset(source, upright_share=0, **options), []
    for epoch in range(count):
        dataset.set_epoch(epoch)
        epochs.append([target["angle"] for _, target in dataset])
    return epochs


def test_boxes_are_tight_on_the_pixels(blocks):
    dataset = RotatedDataset(blocks)
    assert dataset.classes == ["__background__", *COLOURS]
    for image, target in [*dataset, *dataset, *dataset]:
        assert image.dtype == torch.float32 and image.max() == 1
        assert target["boxes"].canvas_size == image.shape[1:]
        assert_boxes_fit_the_blocks(dataset, image, target)


def test_the_turn_is_pillows(blocks):
    image, target = RotatedDataset(blocks, angles="90", upright_share=0)[0]
    expected = np.array(Image.open(blocks / "images" / "1.png").rotate(90, expand=True))
    assert target["angle"] == 90
    assert np.array_equal((255 * image).round().permute(1, 2, 0).numpy(), expected)


def test_v2_transforms_carry_the_boxes(blocks):
    steps = [v2.RandomHorizontalFlip(1), v2.Resize((200, 240)), v2.SanitizeBoundingBoxes()]
    dataset = RotatedDataset(blocks, transforms=v2.Compose(steps))
    for image, target in dataset:
        assert image.shape == (3, 200, 240)
        assert_boxes_fit_the_blocks(dataset, image, target, pixels=4)


def test_a_torchvision_detector_trains_on_a_batch_with_an_empty_image(blocks):
    source = load_dataset(blocks)
    source.samples[0].instances.clear()
    dataset = RotatedDataset(source)
    backbone = torch.nn.Conv2d(3, 2, 16, 16)
    backbone.out_channels = 2
    anchors = AnchorGenerator(((32,),), ((1.0,),))
    model = FasterRCNN(backbone, len(dataset.classes), 64, 96, rpn_anchor_generator=anchors)
    images, targets = next(iter(DataLoader(dataset, 2, collate_fn=dataset.collate)))
    assert targets[0]["boxes"].shape == (0, 4)
    sum(model(images, targets).values()).backward()
    assert backbone.weight.grad.isfinite().all() and backbone.weight.grad.any()


def test_angles_are_uniform_and_the_asked_share_is_level(tmp_path):
    source = write_coco(tmp_path, [{"bbox": [1, 1, 4, 4]}], size=(8, 8))
    dataset = RotatedDataset(source, upright_share=0.3)
    angles = np.array([dataset[0][1]["angle"] for _ in range(600)])
    assert stats.binomtest(int((angles == 0).sum()), 600, 0.3).pvalue > 0.01
    assert stats.kstest(angles[angles > 0], "uniform", (0, 360)).pvalue > 0.01


def test_the_seed_and_the_epoch_decide_the_angles(blocks):
    epochs = epochs_of(blocks, 3)
    assert epochs == epochs_of(blocks, 3)
    assert len(set(np.ravel([epochs, epochs_of(blocks, 3, seed=1)]))) == 24
    assert set(np.ravel(epochs_of(blocks, 5, angles="-30,45"))) == {-30, 45}


@pytest.mark.parametrize(
    ("context", "persistent", "workers"),
    [("fork", False, 2), ("fork", True, 2), ("spawn", True, 1)],
)
def test_workers_get_new_angles_with_or_without_set_epoch(blocks, context, persistent, workers):
    dataset = RotatedDataset(blocks, upright_share=0)
    loader = DataLoader(
        dataset,
        shuffle=True,
        collate_fn=dataset.collate,
        num_workers=workers,
        multiprocessing_context=context,
        persistent_workers=persistent,
    )
    expected = epochs_of(blocks, 6)
    assert [angles_of(loader), angles_of(loader)] == expected[:2]
    for epoch in (5, 0):
        dataset.set_epoch(epoch)
        assert angles_of(loader) == expected[epoch]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_moves_on_by_itself(blocks, clone):
    dataset = RotatedDataset(blocks, upright_share=0)
    options = {"num_workers": 1, "multiprocessing_context": "fork", "collate_fn": dataset.collate}
    loader = DataLoader(clone(dataset), **options)
    expected = epochs_of(blocks, 2)
    assert [angles_of(loader), angles_of(loader)] == expected
    assert dataset[0][1]["angle"] == expected[0][0]


def test_processes_that_count_alone_do_not_repeat_each_other(blocks, monkeypatch):
    [expected] = epochs_of(blocks, 1)
    monkeypatch.setenv("RANK", "1")
    assert RotatedDataset(blocks, upright_share=0)[0][1]["angle"] != expected[0]
    assert epochs_of(blocks, 1) == [expected]


def test_an_epoch_that_is_set_only_once_is_reported(blocks):
    dataset = RotatedDataset(blocks)
    dataset.set_epoch(7)
    with warnings.catch_warnings(action="error"):
        for _ in range(3):
            list(dataset)
    with pytest.warns(UserWarning, match="repeating the angles of epoch 7"):
        dataset[0]


def test_crowds_and_objects_off_the_canvas_are_counted(tmp_path):
    objects = [{"bbox": [40, 20, 20, 20]}, {"bbox": [0, 0, 5, 5]}]
    source = write_coco(tmp_path, [*objects, {"bbox": [30, 20, 9, 9], "iscrowd": 1}])
    dataset = RotatedDataset(source, angles="90", upright_share=0, canvas="crop")
    _, target = dataset[0]
    assert target["boxes"].tolist() == [[40, 20, 60, 40]] and target["area"].tolist() == [400]
    assert target["dropped"] == dataset.notes["crowd regions left out"] == 1


@pytest.mark.parametrize(
    "option", [{"boxes": "tight"}, {"canvas": "pad"}, {"upright_share": 20}, {"seed": -1}]
)
def test_bad_options_are_named(blocks, option):
    with pytest.raises(RotbenchError, match=f"^{next(iter(option))}: expected"):
        RotatedDataset(blocks, **option)


def test_a_rotated_set_is_refused(blocks, tmp_path):
    make_dataset([load_dataset(blocks)], tmp_path / "set")
    with pytest.raises(RotbenchError, match="already rotated"):
        RotatedDataset(tmp_path / "set")
