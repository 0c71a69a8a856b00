import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

from rotbench import Rotation, RotbenchError, make_dataset, read_image
from rotbench.images import read_at_depth
from tests.helpers import ROOT, read_json, save_image, texture, write_coco


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


@pytest.mark.parametrize(
    ("size", "box"), [((40, 100), [20, 0, 20, 30]), ((100, 40), [0, 0, 30, 20])]
)
def test_labels_land_on_their_object_as_shown_or_as_stored(tmp_path, rotbench, size, box):
    stored = np.zeros((40, 100, 3), np.uint8)
    stored[:20, :30] = 255
    source = write_coco(tmp_path / "in", [{"bbox": box}], size, name="a.jpg")
    save_image(tmp_path / "in" / "images" / "a.jpg", stored, exif=exif(6))
    assert "EXIF" not in rotbench("make-dataset", source, tmp_path / "out", "--angles", "90").out
    x, y, width, height = map(
        int, read_json(tmp_path / "out" / "annotations.json")["annotations"][0]["bbox"]
    )
    assert (
        read_image(tmp_path / "out" / "images" / "a.jpg")[y : y + height, x : x + width].min() > 200
    )


def test_a_turn_that_the_size_cannot_tell_is_applied_and_counted(tmp_path, rotbench):
    source = write_coco(tmp_path / "in", [], (100, 60))
    save_image(tmp_path / "in" / "images" / "a.png", texture(100, 60), exif=exif(3))
    assert (
        "1 images with an EXIF turn"
        in rotbench("make-dataset", source, tmp_path / "out", "--angles", "180").out
    )
    assert np.array_equal(read_image(tmp_path / "out" / "images" / "a.png"), texture(100, 60))


@pytest.mark.parametrize(
    ("image", "name", "colour"),
    [
        (Image.new("L", (8, 8), 77), "a.png", (77, 77, 77)),
        (Image.new("1", (8, 8), 1), "a.png", (255, 255, 255)),
        (Image.new("RGB", (8, 8), (9, 99, 199)).quantize(), "a.png", (9, 99, 199)),
        (Image.new("RGBA", (8, 8), (255, 0, 0, 0)), "a.png", (255, 255, 255)),
        (Image.new("RGBA", (8, 8), (9, 99, 199, 255)), "a.png", (9, 99, 199)),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "a.jpg", (255, 0, 0)),
        (Image.new("I;16", (8, 8), 100 * 257), "a.png", (100, 100, 100)),
        (Image.new("F", (8, 8), 0.2), "a.tif", (51, 51, 51)),
    ],
)
def test_pixel_formats(tmp_path, image, name, colour):
    image.save(tmp_path / name)
    pixels = read_image(tmp_path / name)
    assert pixels.shape == (8, 8, 3) and np.abs(pixels - np.array(colour)).max() <= 1


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_cut_off_image_is_named(tmp_path, rotbench, name):
    source = write_coco(tmp_path / "in", [], pixels=texture(100, 60), name=name)
    path = tmp_path / "in" / "images" / name
    path.write_bytes(path.read_bytes()[:-900])
    assert f"{name}: cannot read the image" in rotbench.fails(
        "make-dataset", source, tmp_path / "out"
    )


def test_an_image_past_the_limit_is_refused(tmp_path):
    Image.new("1", (20_001, 1)).save(tmp_path / "a.png")
    with pytest.raises(RotbenchError, match="outside the limits"):
        read_image(tmp_path / "a.png")


DEEP = {
    "12 bits": ("a.png", lambda shades: shades.astype(np.uint16) * 16),
    "counts": ("a.png", lambda shades: shades.astype(np.uint16) * 4 + 7000),
    "colour": ("a.png", lambda shades: np.dstack([shades.astype(np.uint16) * 16] * 3)),
    "colour tiff": ("a.tif", lambda shades: np.dstack([shades.astype(np.uint16) * 16] * 3)),
    "degrees": ("a.tif", lambda shades: shades.astype(np.float32) / 10 - 12),
    "signed": ("a.tif", lambda shades: shades.astype(np.int32) * 9 - 1000),
}


@pytest.mark.parametrize("kind", DEEP)
def test_deep_images_keep_their_contrast_and_their_depth(tmp_path, kind):
    name, deepen = DEEP[kind]
    shades = np.tile(np.linspace(0, 255, 100).astype(np.uint8), (60, 1))
    source = write_coco(tmp_path / "in", [], name=name)
    cv2.imwrite(path := tmp_path / "in" / "images" / name, deepen(shades))
    shown = read_image(path)
    assert np.array_equal(shown[..., 1], shades)
    quarter, oblique = make_dataset(source, tmp_path / "out", [90, 45], canvas="disc")[0].samples
    kept = cv2.imread(quarter.path, cv2.IMREAD_UNCHANGED)
    assert kept.dtype == deepen(shades).dtype
    assert np.array_equal(kept[15:45, 15:45], np.rot90(deepen(shades)[15:45, 35:65]))
    expected = Rotation.of(45, (100, 60), "disc").image(shown)
    assert np.abs(read_image(oblique.path) - expected.astype(int)).max() <= 2


def test_hot_pixels_and_a_blank_border_set_no_contrast(tmp_path):
    counts = np.pad(np.tile(np.arange(7000, 7100, dtype=np.uint16), (60, 1)), 10)
    counts[20, 20] = 65535
    assert np.ptp(read_image(save_image(tmp_path / "a.png", counts))[40, 10:-10]) == 255


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_deep_image_follows_its_exif_turn(tmp_path, orientation):
    shades = texture(30, 20)[..., 0]
    deep, plain = (
        read_image(save_image(tmp_path / f"{pixels.dtype}.png", pixels, exif=exif(orientation)))
        for pixels in (shades.astype(np.uint16) * 257, shades)
    )
    assert np.array_equal(deep, plain)


def test_the_hosts_limit_on_pixels_is_left_alone():
    script = """
from PIL import Image
Image.MAX_IMAGE_PIXELS = 1234
import rotbench.images
assert Image.MAX_IMAGE_PIXELS == 1234
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"exif": exif(6)}])
def test_opencvs_channel_order_holds_the_same_picture(tmp_path, options):
    path = save_image(tmp_path / "a.jpg", texture(75, 41), **options)
    np.testing.assert_array_equal(read_at_depth(path, None, "BGR")[..., ::-1], read_image(path))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(RotbenchError, match="truncated"):
        read_at_depth(path, None, "BGR")
