import shutil

import numpy as np
import pytest
from PIL import Image

from rotbench import RotbenchError, load_dataset, make_dataset
from tests.helpers import save_image


def bndbox(*sides):
    tags = ("xmin", "ymin", "xmax", "ymax")
    return (
        "<bndbox>"
        + "".join(f"<{t}>{v}</{t}>" for t, v in zip(tags, sides, strict=True))
        + "</bndbox>"
    )


def voc_object(*sides, difficult=0, before="", name="dog"):
    fields = f"<name>{name}</name><difficult>{difficult}</difficult>"
    return f"<object>{before}{fields}{bndbox(*sides)}</object>"


def write_voc(folder, objects, size="<width>100</width><height>60</height>", prologue=""):
    save_image(folder / "JPEGImages" / "a.jpg")
    (folder / "Annotations").mkdir()
    body = f"<filename>a.jpg</filename><size>{size}</size>{''.join(objects)}"
    (folder / "Annotations" / "a.xml").write_text(f"{prologue}<annotation>{body}</annotation>")
    return folder


@pytest.mark.parametrize(
    ("item", "box"),
    [
        (voc_object(11, 21, 30, 40), [10, 20, 30, 40]),
        (voc_object(0, 0, 30.5, " 40 "), [0, 0, 30.5, 40]),
        (
            voc_object(
                11, 21, 30, 40, before=f"<part><name>head</name>{bndbox(1, 1, 5, 5)}</part>"
            ),
            [10, 20, 30, 40],
        ),
    ],
)
def test_boxes(tmp_path, item, box):
    dataset = load_dataset(write_voc(tmp_path, [item]))
    assert dataset.samples[0].boxes.tolist() == [box] and dataset.used_names() == ["dog"]


def test_a_size_of_zero_is_read_from_the_image(tmp_path):
    assert load_dataset(write_voc(tmp_path, [], "<width>0</width><height>0</height>")).samples[
        0
    ].size == (100, 60)


def test_files_that_were_renamed_in_pairs(tmp_path):
    write_voc(tmp_path, [])
    (tmp_path / "Annotations" / "a.xml").rename(tmp_path / "Annotations" / "b.XML")
    renamed = save_image(tmp_path / "JPEGImages" / "b.JPG")
    assert load_dataset(tmp_path).samples[0].path == renamed


def test_entities_are_not_expanded(tmp_path, rotbench):
    write_voc(
        tmp_path, [voc_object(1, 1, 5, 5, name="&e;")], prologue='<!DOCTYPE a [<!ENTITY e "dog">]>'
    )
    assert "entities" in rotbench.fails("occupancy", tmp_path)


def test_masks_flags_and_parts_reach_torchvision(tmp_path, rotbench):
    from torchvision.datasets import VOCDetection

    part = f"<part><name>head</name>{bndbox(11, 11, 15, 15)}</part>"
    source = write_voc(tmp_path / "VOC2007", [voc_object(5, 5, 40, 40, difficult=1, before=part)])
    indices = np.zeros((60, 100), np.uint8)
    indices[9:21, 9:31], indices[10:20, 10:30] = 255, 1
    save_image(source / "SegmentationObject" / "a.png", indices)
    rotbench("make-dataset", source, tmp_path / "out", "--angles", "90")

    image, labels = VOCDetection(tmp_path / "out", "2007", "val")[0]
    [item] = labels["annotation"]["object"]
    assert image.size == (60, 100) and item["difficult"] == "1"
    assert item["bndbox"] == {"xmin": "11", "ymin": "71", "xmax": "20", "ymax": "90"}
    assert item["part"]["bndbox"]["ymax"] == "90"
    written = Image.open(tmp_path / "out/VOCdevkit/VOC2007/SegmentationObject/a.png")
    assert np.array_equal(written, np.rot90(indices == 1))


@pytest.mark.parametrize("listing", ["a\n", "\ufeffa \r\n\r\n", "A.jpg"])
def test_split_lists_as_people_save_them(tmp_path, listing):
    write_voc(tmp_path, [voc_object(1, 1, 5, 5)])
    (tmp_path / "ImageSets" / "Main").mkdir(parents=True)
    (tmp_path / "ImageSets" / "Main" / "default.txt").write_text(listing, "utf-8")
    (tmp_path / "ImageSets" / "Main" / "dog_default.txt").write_text("a  1")
    assert [sample.id for sample in load_dataset(tmp_path).samples] == ["a"]


def test_a_list_with_a_longer_name_is_a_split_of_its_own(tmp_path):
    write_voc(tmp_path, [voc_object(1, 1, 5, 5)])
    shutil.copy(tmp_path / "Annotations" / "a.xml", tmp_path / "Annotations" / "b.xml")
    (lists := tmp_path / "ImageSets" / "Main").mkdir(parents=True)
    (lists / "val.txt").write_text("a\nb")
    (lists / "val_small.txt").write_text("b")
    for dataset in (load_dataset(lists / "val_small.txt"), load_dataset(tmp_path, "val_small")):
        assert [sample.id for sample in dataset.samples] == ["b"]
    assert len(load_dataset(tmp_path).samples) == 2
    with pytest.raises(RotbenchError, match="val_tiny"):
        load_dataset(tmp_path, "val_tiny")


def test_files_that_no_split_reads_are_counted(tmp_path):
    save_image(write_voc(tmp_path, []) / "JPEGImages" / "b.jpg")
    assert +load_dataset(tmp_path).notes == {"images with no XML file of their name": 1}
    shutil.copy(tmp_path / "Annotations" / "a.xml", tmp_path / "Annotations" / "b.xml")
    (tmp_path / "ImageSets" / "Main").mkdir(parents=True)
    (tmp_path / "ImageSets" / "Main" / "val.txt").write_text("a")
    assert +load_dataset(tmp_path).notes == {"XML files that no list names": 1}


CVAT_TURN = "<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes>"
ROLABELIMG = "<cx>50</cx><cy>30</cy><w>40</w><h>10</h><angle>0.5235988</angle>"


@pytest.mark.parametrize(
    "item",
    [
        voc_object(31, 26, 70, 35, before=CVAT_TURN),
        f"<object><name>dog</name><robndbox>{ROLABELIMG}</robndbox></object>",
    ],
)
def test_a_turned_rectangle_is_turned_clockwise_and_once(tmp_path, item):
    make_dataset(write_voc(tmp_path / "in", [item]), tmp_path / "out", [30], canvas="crop")
    assert load_dataset(tmp_path / "out").samples[0].boxes.tolist() == [[30, 25, 70, 35]]


@pytest.mark.parametrize("prologue", ["", '<?xml version="1.0" encoding="GBK"?>'])
def test_another_encoding_is_named(tmp_path, rotbench, prologue):
    path = write_voc(tmp_path, []) / "Annotations" / "a.xml"
    path.write_text(
        f"{prologue}<annotation>{voc_object(1, 1, 5, 5, name='狗')}</annotation>", "gbk"
    )
    assert "save it as UTF-8" in rotbench.fails("occupancy", tmp_path)
