"""Image files as a viewer shows them: RGB, 8 bits, turned as their EXIF tag says."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from rotbench.errors import RotbenchError, raise_together
from rotbench.geometry import Size
from rotbench.geometry.rotation import size_of
from rotbench.images.deep import DeepImage, deep_suffix, is_deep
from rotbench.system.files import write_bytes
from rotbench.system.output import own_files

MAX_SIDE = 20_000
MAX_PIXELS = 250_000_000
JPEG_QUALITY = 95
JPEG_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif"})
IMAGE_SUFFIXES = JPEG_SUFFIXES | {".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm"}
IMAGE_SUFFIXES |= {".avif", ".jp2", ".mpo"}
_END_OF_JPEG = b"\xff\xd9"


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def find_images(inputs: Iterable[Path | str]) -> list[Path]:
    """These files and the images in these folders, each checked to be one that can be opened."""
    paths: list[Path] = []
    for source in map(Path, inputs):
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
    if not isinstance(image, np.ndarray):
        raise RotbenchError(f"expected an image as a numpy array, got {type(image).__name__}")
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
    except Image.DecompressionBombError:
        raise RotbenchError(
            f"{path}: over this program's limit on pixels, PIL.Image.MAX_IMAGE_PIXELS"
        ) from None
    except (OSError, ValueError, SyntaxError) as error:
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


def check_image(path: Path, size: Size | None) -> list[str]:
    """Check the header against the annotated size, and describe what reading it will assume."""
    with opened(path) as image:
        _is_labelled_as_shown(image, size)
        assumed = []
        if _orientation(image) != 1 and (size is None or image.size == _shown_size(image)):
            assumed.append("images with an EXIF turn, taken to be labelled as shown")
        if is_deep(image):
            assumed.append("images of over 8 bits, which detectors see with their contrast fitted")
        return assumed


def read_image(path: Path | str, size: Size | None = None) -> np.ndarray:
    """The picture as (H, W, 3) RGB `uint8`.

    `size`, the annotated width and height, tells whether labels follow the EXIF turn.
    """
    pixels = read_at_depth(path, size)
    return pixels.as_rgb() if isinstance(pixels, DeepImage) else pixels


def read_at_depth(
    path: Path | str, size: Size | None = None, channels: str = "RGB"
) -> np.ndarray | DeepImage:
    """As `read_image`, but an image of more than 8 bits keeps its values.

    The `channels` of any other may be `BGR`, OpenCV's order, in which a copy is made sooner.
    """
    if not isinstance(path, str | PathLike):
        raise RotbenchError(f"expected the path of an image, got {type(path).__name__}")
    with opened(Path(path)) as image:
        orientation = _orientation(image) if _is_labelled_as_shown(image, size) else 1
        if is_deep(image):
            return DeepImage.read(image, Path(path), orientation)
        if (channels, image.format, image.mode, orientation) == ("BGR", "JPEG", "RGB", 1):
            pixels = _decoded_by_opencv(Path(path).read_bytes())
            if pixels is not None:
                return pixels
        if orientation != 1:
            image = ImageOps.exif_transpose(image)
        # The whole file in one call, not in small blocks that each take Python's lock.
        image.decodermaxblock = 2**24  # type: ignore[attr-defined]
        content = _as_rgb(image).tobytes("raw", channels)
        return np.frombuffer(content, np.uint8).reshape(image.height, image.width, 3)


def _decoded_by_opencv(jpeg: bytes) -> np.ndarray | None:
    """Pillow's pixels as BGR, sooner. A faulty file is left to Pillow, which names the fault."""
    if not jpeg.endswith(_END_OF_JPEG):
        return None
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), flags)


def copy_suffix(path: Path) -> str:
    """The file type for a rotated copy: JPEG for JPEG, and else one that loses nothing."""
    if path.suffix.lower() in JPEG_SUFFIXES:
        return ".jpg"
    with opened(path) as image:
        return deep_suffix(image) if is_deep(image) else ".png"


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def encode_image(
    image: np.ndarray, suffix: str, quality: int = JPEG_QUALITY, channels: str = "RGB"
) -> bytes:
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
    bgr = image if channels == "BGR" else cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(suffix, bgr, options)[1].tobytes()


def write_image(path: Path | str, image: np.ndarray | DeepImage, channels: str = "RGB") -> None:
    path = Path(path)
    if isinstance(image, DeepImage):
        write_bytes(path, image.encode())
    else:
        write_bytes(path, encode_image(image, path.suffix, channels=channels))


def scaled_size(size: Size, scale: float) -> Size:
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize(image: np.ndarray, size: Size, antialias: bool = True) -> np.ndarray:
    """Bilinear. Most detectors' own preprocessing antialiases, as Pillow does."""
    if size_of(image) == size:
        return image
    if not antialias:
        return cv2.resize(image, size)
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR))
