"""Image files as a viewer shows them: RGB, 8 bits, turned as their EXIF tag says."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from rotbench.errors import RotbenchError, raise_together
from rotbench.geometry import Size
from rotbench.geometry.rotation import size_of
from rotbench.system.files import write_bytes
from rotbench.system.output import own_files

MAX_SIDE = 20_000
MAX_PIXELS = 250_000_000
JPEG_QUALITY = 95
JPEG_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif"})
IMAGE_SUFFIXES = JPEG_SUFFIXES | {".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm"}

Image.MAX_IMAGE_PIXELS = MAX_PIXELS


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def find_images(inputs: Iterable[Path]) -> list[Path]:
    """These files and the images in these folders, each checked to be one that can be opened."""
    paths: list[Path] = []
    for source in inputs:
        found = list(filter(is_image, own_files(source))) if source.is_dir() else [source]
        if not found:
            raise RotbenchError(f"{source}: holds no images")
        paths += found
    problems = []
    for path in paths:
        try:
            shown_size(path)
        except RotbenchError as error:
            problems.append(str(error))
    raise_together(problems)
    return list(dict.fromkeys(paths))


def check_rgb(image: np.ndarray) -> None:
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise RotbenchError(
            f"expected an RGB uint8 image of shape (H, W, 3), got {image.dtype} {image.shape}"
        )


def check_size(size: Size) -> Size:
    width, height = size
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE and width * height <= MAX_PIXELS):
        raise RotbenchError(
            f"a size of {width} x {height} is outside the limits "
            f"(1 to {MAX_SIDE} pixels a side, {MAX_PIXELS // 10**6} megapixels)"
        )
    return size


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            check_size(image.size)
            yield image
    except FileNotFoundError:
        raise RotbenchError(f"{path}: the image is missing") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise RotbenchError(f"{path}: cannot read the image: {error}") from None


def _orientation(image: Image.Image) -> int:
    # Asking a PNG for a tag that its header lacks would decode the whole file.
    tag = image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1
    return tag if tag in range(1, 9) else 1


def _shown_size(image: Image.Image) -> Size:
    return image.size[::-1] if _orientation(image) > 4 else image.size


def shown_size(path: Path) -> Size:
    with opened(path) as image:
        return _shown_size(image)


def _is_labelled_as_shown(image: Image.Image, size: Size | None) -> bool:
    if size is None or size == _shown_size(image):
        return True
    if size == image.size:
        return False
    raise RotbenchError(
        f"it is {image.width} x {image.height}, but annotated as {size[0]} x {size[1]}"
    )


def orientation_is_assumed(path: Path, size: Size | None) -> bool:
    """Whether the file has an EXIF turn that the annotated size neither confirms nor rules out."""
    with opened(path) as image:
        _is_labelled_as_shown(image, size)
        return _orientation(image) != 1 and (size is None or image.size == _shown_size(image))


def read_image(path: Path | str, size: Size | None = None) -> np.ndarray:
    """The picture in RGB. `size`, the annotated one, tells whether labels follow the EXIF turn."""
    with opened(Path(path)) as image:
        if _is_labelled_as_shown(image, size) and _orientation(image) != 1:
            image = ImageOps.exif_transpose(image)
        # The whole file in one call, not in small blocks that each take Python's lock.
        image.decodermaxblock = 2**24  # type: ignore[attr-defined]
        return np.asarray(_as_rgb(image))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":
        white = 1 if image.mode == "F" else 65535
        levels = np.nan_to_num(np.asarray(image, np.float32)) * (255 / white)
        image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def encode_image(image: np.ndarray, suffix: str, quality: int = JPEG_QUALITY) -> bytes:
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def write_image(path: Path, image: np.ndarray) -> None:
    write_bytes(path, encode_image(image, path.suffix))


def scaled_size(size: Size, scale: float) -> Size:
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize(image: np.ndarray, size: Size) -> np.ndarray:
    """Bilinear with antialiasing, which is what detectors' own preprocessing does."""
    if size_of(image) == size:
        return image
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR))
