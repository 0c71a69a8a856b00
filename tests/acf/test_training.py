"""Training: its samples, its seed, its checkpoints and its refusals."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from rotbench.acf.detector import AcfDetector
from rotbench.acf.samples import background_values
from rotbench.acf.training import Example, Recipe, examples_of, train_acf
from rotbench.acf.window import Window
from rotbench.datasets import Category, Dataset, Instance, Sample
from rotbench.errors import RotbenchError
from rotbench.geometry import Rotation, signed

QUICK = Recipe((4, 8), positives=32, negatives=100, kept_negatives=200, views=8)


def weights_of(model):
    forests = model.trained.values()
    return b"".join(array.tobytes() for forest in forests for array in forest.arrays().values())


def test_the_seed_decides_the_model_and_the_thread_count_does_not(examples):
    first = weights_of(train_acf(examples, "lollipop", recipe=QUICK))
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        assert weights_of(train_acf(examples, "lollipop", recipe=QUICK)) == first
    finally:
        cv2.setNumThreads(threads)
    assert weights_of(train_acf(examples, "lollipop", recipe=QUICK, seed=1)) != first


def test_training_resumes_from_its_own_checkpoints_only(examples, tmp_path):
    whole = train_acf(examples, "lollipop", recipe=QUICK, checkpoints=tmp_path)
    *finished, unfinished = sorted(tmp_path.iterdir())
    unfinished.unlink()
    files = [path.stat().st_ino for path in finished]
    resumed = train_acf(examples, "lollipop", recipe=QUICK, checkpoints=tmp_path)
    assert weights_of(resumed) == weights_of(whole)
    assert [path.stat().st_ino for path in finished] == files
    other = train_acf(examples[1:], "lollipop", recipe=QUICK, checkpoints=tmp_path)
    assert weights_of(other) != weights_of(whole)


def test_an_asymmetric_class_trains_nine_angles(examples, unseen):
    recipe = replace(QUICK, trees=(8, 24), positives=100, negatives=300, views=16)
    model = train_acf(examples, "lollipop", symmetric=False, recipe=recipe)
    assert sorted(model.trained) == list(range(0, 90, 10))
    image = Rotation.of(250, (144, 128)).image(unseen.read())
    assert abs(signed(AcfDetector(model, "multimodel").detect(image).angles[0] - 250)) <= 10


@pytest.mark.parametrize("boxes", [np.empty((0, 4)), np.array([[5, 5, 5, 30.0]])])
def test_a_class_with_no_objects_is_refused(unseen, boxes):
    with pytest.raises(RotbenchError, match="no object of class 'cat'"):
        train_acf([replace(unseen, boxes=boxes)], "cat")


def test_images_with_no_background_are_refused():
    tiny = Example(lambda: np.zeros((8, 8, 3), np.uint8), np.array([[0, 0, 8, 8.0]]))
    with pytest.raises(RotbenchError, match="no background"):
        train_acf([tiny], "dot", recipe=QUICK)


def test_an_ignored_region_gives_no_negatives(unseen, rng):
    window = Window(16, 40)
    crowded = replace(unseen, ignored=np.array([[-200, -200, 400, 400.0]]))
    counts = [
        len(background_values(example, window, 20, window.features(20), None, rng))
        for example in (unseen, crowded)
    ]
    assert counts[0] > 10
    assert counts[1] == 0


def test_examples_hold_one_class_and_set_crowds_aside():
    boxes = np.arange(16.0).reshape(4, 4)
    instances = [
        Instance(0, 0, boxes[0], 4),
        Instance(1, 1, boxes[1], 4),
        Instance(2, 1, boxes[2], 4, crowd=True),
        Instance(3, 1, boxes[3], 4, difficult=True),
    ]
    samples = [Sample(0, Path("a.png"), (20, 20), instances), Sample(1, Path("b.png"), (20, 20))]
    dataset = Dataset(Path(), "coco", [Category(1, "cat"), Category(2, "dog")], samples)
    full, empty = examples_of(dataset, "dog")
    assert full.boxes.tolist() == boxes[1:2].tolist()
    assert full.ignored.tolist() == boxes[2:].tolist()
    assert empty.boxes.shape == (0, 4)
    with pytest.raises(RotbenchError, match="cat, dog"):
        examples_of(dataset, "bird")
