"""Perfect predictions score 100 in every layout, and no single slip changes that unnoticed."""

import json
import random
from dataclasses import dataclass

import pytest

from rotbench import RotbenchError, score
from tests.helpers import save_image, write_json
from tests.test_voc import voc_object

NAMES = ["ant", "bee", "cat"]
WIDTH, HEIGHT = 100, 60


@dataclass
class Photo:
    id: int
    stem: str
    objects: list[tuple[int, int, int, int, int]]
    """Class index, x, y, width and height."""


def draw_splits(dice):
    """Both splits use the same file names, which are also each other's ids in another order."""
    splits = {}
    for split, classes in (("train", [0, 1, 2]), ("val", dice.choice([[0, 1, 2], [0, 2], [1, 2]]))):
        splits[split] = []
        for id_, stem in enumerate(dice.sample("1234", 4), 1):
            slots = dice.sample(range(3), len(classes))
            objects = []
            for index, slot in zip(classes, slots, strict=True):
                x, y = 33 * slot + dice.randint(1, 12), dice.randint(1, 38)
                objects.append((index, x, y, dice.randint(10, 20), dice.randint(10, 20)))
            splits[split].append(Photo(id_, stem, objects))
    return splits


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def shares(x, y, width, height):
    return (
        f"{(x + width / 2) / WIDTH} {(y + height / 2) / HEIGHT} {width / WIDTH} {height / HEIGHT}"
    )


def coco(labels, images):
    def write(root, split, photos):
        sizes = {"width": WIDTH, "height": HEIGHT}
        document = {
            "images": [{"id": p.id, "file_name": f"{p.stem}.png"} | sizes for p in photos],
            "categories": [{"id": id_, "name": name} for id_, name in enumerate(NAMES, 1)],
            "annotations": [
                {"image_id": photo.id, "category_id": index + 1, "bbox": box}
                for photo in photos
                for index, *box in photo.objects
            ],
        }
        write_json(root / labels.format(split), document)
        for photo in photos:
            save_image(root / images.format(split) / f"{photo.stem}.png")

    return write


def voc(labels, images, listing=None, line="{}\n"):
    def write(root, split, photos):
        for photo in photos:
            if listing and split == "train":
                photo.stem += "t"
            objects = [
                voc_object(x + 1, y + 1, x + width, y + height, name=NAMES[index])
                for index, x, y, width, height in photo.objects
            ]
            text = f"<annotation>{''.join(objects)}</annotation>"
            put(root / labels.format(split) / f"{photo.stem}.xml", text)
            save_image(root / images.format(split) / f"{photo.stem}.png")
        if listing:
            put(root / listing.format(split), "".join(line.format(p.stem) for p in photos))

    return write


def yolo(labels, images, config=None, listing=None):
    def write(root, split, photos):
        for photo in photos:
            rows = "".join(f"{index} {shares(*box)}\n" for index, *box in photo.objects)
            put(root / labels.format(split) / f"{photo.stem}.txt", rows)
            save_image(root / images.format(split) / f"{photo.stem}.png")
        if listing:
            lines = (f"./{images.format(split)}/{photo.stem}.png\n" for photo in photos)
            put(root / listing.format(split), "".join(lines))
        if config:
            put(root / "data.yaml", f"{config}\nnames: {NAMES}")
        else:
            put(root / "classes.txt", "\n".join(NAMES))

    return write


LAYOUTS = {
    "coco": coco("annotations/instances_{}2017.json", "{}2017"),
    "roboflow coco": coco("{}/_annotations.coco.json", "{}"),
    "voc": voc("Annotations", "JPEGImages", "ImageSets/Main/{}.txt"),
    "vott": voc("Annotations", "JPEGImages", "ImageSets/Main/ant_{}.txt", "{}.png -1\n"),
    "labelimg voc": voc("{}", "{}"),
    "ultralytics": yolo("labels/{}", "images/{}", "train: images/train\nval: images/val"),
    "path": yolo("a/labels/{}", "a/images/{}", "path: a\ntrain: images/train\nval: images/val"),
    "roboflow yolo": yolo("{}/labels", "{}/images", "train: ../train/images\nval: ../val/images"),
    "moved": yolo("{}/labels", "{}/images", "train: /x/train/images\nval: /x/val/images"),
    "lists": yolo("{}/labels", "{}/images", "train: train.txt\nval: val.txt", "{}.txt"),
    "darknet": yolo("{}/labels", "{}/JPEGImages", listing="{}.txt"),
    "labelimg yolo": yolo("{}", "{}"),
}


def as_json(folder, photos, key, shift=0):
    records = [
        {"image_id": key(photo), "category_id": index + 1 + shift, "bbox": box, "score": 0.9}
        for photo in photos
        for index, *box in photo.objects
    ]
    return write_json(folder.with_suffix(".json"), records)


def as_text(folder, photos, row="{index} {box} 0.9\n", shift=0):
    for photo in photos:
        rows = (row.format(index=index + shift, box=shares(*box)) for index, *box in photo.objects)
        put(folder / f"{photo.stem}.txt", "".join(rows))
    return folder


def outcome(source, predictions):
    """`right`, `counted` or `error`, and else the wrong score that came without a word."""
    try:
        scored = score(source, predictions)
    except RotbenchError:
        return "error"
    if scored.metrics["mAP"] == pytest.approx(100):
        return "right"
    return "counted" if scored.notes else json.dumps(scored.metrics)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_right_score_a_count_or_an_error(tmp_path, layout, seed):
    dice, root = random.Random(f"{layout}{seed}"), tmp_path / "set"
    splits = draw_splits(dice)
    for split, photos in splits.items():
        LAYOUTS[layout](root, split, photos)
    photos = splits["val"]
    by_id = (lambda photo: photo.id) if "coco" in layout else (lambda photo: photo.stem)
    perfect = [
        as_json(tmp_path / "ids", photos, by_id),
        as_json(tmp_path / "stems", photos, lambda photo: int(photo.stem)),
        as_json(tmp_path / "names", photos, lambda photo: f"{photo.stem}.png"),
        as_text(tmp_path / "text", photos),
    ]
    assert [outcome(root, path) for path in perfect] == ["right"] * 4
    assert not any(score(root, path).notes for path in perfect[::3])

    slips = [as_text(tmp_path / "first", photos, "{index} 0.9 {box}\n")]
    for shift in (-1, 1):
        slips.append(as_json(tmp_path / f"ids{shift}", photos, by_id, shift))
        slips.append(as_text(tmp_path / f"text{shift}", photos, shift=shift))
    assert [outcome(root, path) for path in slips] == ["error"] * 5

    entries = sorted([*root.rglob("*"), *perfect[-1].iterdir()])
    for entry in dice.sample(entries, min(len(entries), 14)):
        for place in (tmp_path / "removed", entry.with_name("x" + entry.name)):
            entry.rename(place)
            result = outcome(root, dice.choice(perfect) if root in entry.parents else perfect[-1])
            assert result in ("right", "counted", "error"), (entry, place)
            place.rename(entry)
