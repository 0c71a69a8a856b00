import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rotbench import Detections, load_dataset, measure_occupancy, score
from rotbench.datasets.results import read_results
from rotbench.metrics.ap import Evaluation
from tests.helpers import edit_json, read_csv, write_coco, write_json
from tests.test_voc import voc_object, write_voc


def generated_case(folder, seed):
    """Whole-number boxes and coarse scores, so that ties and exact thresholds are common."""
    random, truth, results = np.random.default_rng(seed), [], []
    ids = random.permutation(30)[:12].tolist()
    for _ in range(90):
        box = [*random.integers(0, 100, 2).tolist(), *random.integers(4, 140, 2).tolist()]
        place = {
            "image_id": int(random.choice(ids[:-1])),
            "category_id": int(random.integers(1, 4)),
        }
        crowd = int(random.random() < 0.1)
        truth.append(
            place
            | {"id": len(truth) + 1, "bbox": box, "area": box[2] * box[3] * 0.7, "iscrowd": crowd}
        )
        for _ in range(random.integers(4)):
            moved = (box + random.integers(-8, 9, 4)).clip(1).tolist()
            elsewhere = {"image_id": int(random.choice(ids))} if random.random() < 0.2 else {}
            results.append(place | elsewhere | {"bbox": moved, "score": round(random.random(), 1)})
    images = [{"id": id_, "file_name": f"{id_}.jpg", "width": 250, "height": 250} for id_ in ids]
    categories = [{"id": id_, "name": str(id_)} for id_ in range(1, 5)]
    document = {"info": {}, "images": images, "annotations": truth, "categories": categories}
    return write_json(folder / "truth.json", document), write_json(folder / "found.json", results)


@pytest.mark.parametrize("seed", range(8))
def test_all_twelve_figures_agree_with_pycocotools(tmp_path, seed):
    truth, found = generated_case(tmp_path, seed)
    coco = COCO(truth)
    oracle = COCOeval(coco, coco.loadRes(str(found)), "bbox")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    assert list(score(truth, found).metrics.values()) == pytest.approx(100 * oracle.stats, abs=1e-6)


def test_weighing_an_image_equals_repeating_it(tmp_path):
    truth, path = generated_case(tmp_path, 0)
    dataset, random = load_dataset(truth), np.random.default_rng(0)
    found = [
        Detections(d.xyxy, random.random(len(d)), d.class_names)
        for d in map(read_results(path, dataset).in_sample, range(len(dataset.samples)))
    ]
    weights = random.integers(0, 4, len(found))
    rows = np.repeat(range(len(found)), weights)
    repeated = replace(dataset, samples=[dataset.samples[row] for row in rows])
    expected = (
        Evaluation(repeated, [found[row] for row in rows])
        .match()
        .weighted_ap(np.ones((1, len(rows))))
    )
    np.testing.assert_allclose(
        Evaluation(dataset, found).match().weighted_ap(weights[None]), expected
    )


def voc_ap50(folder, objects, boxes):
    dataset = load_dataset(write_voc(folder, objects))
    found = Detections(boxes, np.linspace(0.9, 0.1, len(boxes)), ["dog"] * len(boxes))
    return Evaluation(dataset, [found]).metrics()["AP50"]


def test_a_missed_difficult_object_costs_nothing(tmp_path):
    objects = [voc_object(1, 1, 20, 20), voc_object(41, 1, 60, 20, difficult=1)]
    assert voc_ap50(tmp_path, objects, [[0, 0, 20, 20]]) == 100


@pytest.mark.parametrize(
    ("year", "expected"), [("VOC2007", (6 + 5 * 2 / 3) / 11), ("VOC2012", (1 + 2 / 3) / 2)]
)
def test_each_year_has_its_own_ap(tmp_path, year, expected):
    objects = [voc_object(1, 1, 20, 20), voc_object(41, 1, 60, 20)]
    boxes = [[0, 0, 20, 20], [70, 30, 90, 50], [40, 0, 60, 20]]
    assert voc_ap50(tmp_path / year, objects, boxes) == pytest.approx(100 * expected)


def test_voc_gives_no_second_choice(tmp_path):
    objects = [voc_object(1, 1, 20, 20), voc_object(3, 1, 22, 20)]
    assert voc_ap50(tmp_path, objects, [[0, 0, 20, 20]] * 2) == 50


def test_no_detections_score_zero(tmp_path, rotbench):
    truth = write_coco(tmp_path, [{"bbox": [1, 1, 9, 9]}])
    printed = json.loads(
        rotbench("score", truth, write_json(tmp_path / "r.json", []), "--json").out
    )
    assert (printed["mAP"], printed["AP50"], printed["APl"]) == (0, 0, None)


@pytest.mark.parametrize("ids", [(0, 1), (5, 5), ("a", "b")])
def test_annotation_ids_do_not_matter(tmp_path, ids):
    boxes = [[1, 1, 9, 9], [20, 20, 9, 9]]
    truth = write_coco(
        tmp_path, [{"id": id_, "bbox": box} for id_, box in zip(ids, boxes, strict=True)]
    )
    found = [{"image_id": "1", "category_id": 1, "bbox": box, "score": 1} for box in boxes]
    assert score(truth, write_json(tmp_path / "r.json", found)).metrics["mAP"] == 100


def test_crowded_images_need_the_limit_raised(tmp_path):
    boxes = [[x * 6, y * 6, 5, 5] for x in range(15) for y in range(10)]
    truth = write_coco(tmp_path, [{"bbox": box} for box in boxes])
    found = write_json(
        tmp_path / "r.json",
        [{"image_id": 1, "category_id": 1, "bbox": b, "score": 1} for b in boxes],
    )
    assert score(truth, found, max_detections=300).metrics["mAP"] == 100
    assert score(truth, found).metrics["mAP"] < 70


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"image_id": 9}, "image_id 9"),
        ({"category_id": 0}, "class indices"),
        ({"bbox": [1, 2, float("nan"), 4]}, "result 0: bbox"),
        ({"score": None}, "result 0: score"),
    ],
)
def test_faulty_results_are_named(tmp_path, rotbench, change, cause):
    truth = write_coco(tmp_path, [{"bbox": [1, 1, 9, 9]}])
    found = [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9], "score": 1} | change]
    assert cause in rotbench.fails("score", truth, write_json(tmp_path / "r.json", found))


def test_yolo_predictions_on_a_rotated_set_give_a_curve(blocks, tmp_path, rotbench, no_plots):
    rotbench(
        "make-dataset",
        blocks,
        tmp_path / "set",
        "--angles",
        "0,-45",
        "--format",
        "yolo",
        "--boxes",
        "corners",
    )
    (found := tmp_path / "found").mkdir()
    for label in (tmp_path / "set" / "labels").glob("*_-45.txt"):
        (found / label.name).write_text(label.read_text().replace("\n", " 0.9\n"))
    rotbench("score", tmp_path / "set", found, "--out", tmp_path / "run")
    rows = read_csv(tmp_path / "run" / "results.csv")
    assert {row["angle"]: float(row["mAP"]) for row in rows} == {"0": 0, "-45": 100}


def test_occupancy_of_a_square(tmp_path):
    square = {"bbox": [10, 10, 20, 20], "segmentation": [[10, 10, 30, 10, 30, 30, 10, 30]]}
    measured = measure_occupancy(load_dataset(write_coco(tmp_path, [square])), "0,45,135")
    # The rules are mask, corners, ellipse and tta.
    np.testing.assert_allclose(measured.occupancy, [[1] * 4, *[[0.5, 0.5, 1, 0.25]] * 2])
    np.testing.assert_allclose(measured.iou[1], [1, 1, 0.5, 0.25])


def test_occupancy_needs_no_images_and_says_when_there_are_no_masks(tmp_path, rotbench):
    truth = write_coco(tmp_path / "set", [{"bbox": [10, 10, 20, 20]}])
    (tmp_path / "set" / "images" / "a.png").unlink()
    assert (
        "original box"
        in rotbench("occupancy", truth, "--angles", "45", "--out", tmp_path / "out").out
    )
    first = read_csv(tmp_path / "out" / "occupancy.csv")[0]
    assert first == {"angle": "45", "rule": "mask", "occupancy": "0.50000"}


def pycocotools_ap(truth, found):
    coco = COCO(truth)
    oracle = COCOeval(coco, coco.loadRes(str(found)), "bbox")
    oracle.evaluate(), oracle.accumulate()
    return 100 * oracle.eval["precision"][:, :, :, 0, -1].mean(axis=1).T


@pytest.mark.parametrize("objects", [20, 100])
def test_recall_that_lands_on_a_hundredth_counts_as_in_pycocotools(tmp_path, objects):
    """Each hit follows a miss and lowers the precision, so that every point of the curve shows."""
    boxes = [[n % 10 * 10, n // 10 * 6, 5, 5] for n in range(objects)]
    truth = write_coco(tmp_path, [{"bbox": box, "area": 25, "iscrowd": 0} for box in boxes])
    images = [{"id": n, "file_name": "a.png"} for n in range(1, 6)]
    edit_json(truth, lambda document: document.update(info={}, images=images))
    results = []
    for n, box in enumerate(boxes):
        results.append({"image_id": 1, "category_id": 1, "bbox": box, "score": 1 - n / 200})
        results.append(results[-1] | {"image_id": 2 + n % 4})
    found, dataset = write_json(tmp_path / "found.json", results), load_dataset(truth)
    matches = Evaluation(dataset, read_results(found, dataset)).match()
    for ap in matches.weighted_ap(np.ones((600, 5)))[[0, 100, 599]]:
        np.testing.assert_allclose(ap, pycocotools_ap(truth, found), atol=1e-9)
