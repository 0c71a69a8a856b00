"""Writing pictures as an MP4 file."""

from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np

from rotbench.errors import RotbenchError
from rotbench.geometry import Size
from rotbench.geometry.rotation import size_of
from rotbench.images import scaled_size
from rotbench.video.reading import Video
from rotbench.video.sources import for_opencv

# MPEG-4 Part 2 is the one quick codec that OpenCV's wheels can write on every platform.
_CODEC = "mp4v"
_LONGEST_SIDE = 4096


class VideoWriter:
    """A context that writes RGB pictures at `rate` a second, all at the size of the first."""

    def __init__(self, path: Path, rate: float) -> None:
        self.path, self.rate, self.count = path, rate, 0
        self._writer: Any = None
        self._size: Size = 0, 0

    def write(self, picture: np.ndarray) -> None:
        if self._writer is None:
            self._size = scaled_size(size_of(picture), min(1, _LONGEST_SIDE / max(picture.shape)))
        if size_of(picture) != self._size:
            picture = cv2.resize(picture, self._size)
        # The codec takes even sides only, and OpenCV would cut the odd row off.
        width, height = self._size
        even = cv2.copyMakeBorder(picture, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        if self._writer is None:
            self._open(size_of(even))
        self._writer.write(cv2.cvtColor(even, cv2.COLOR_RGB2BGR))
        self.count += 1

    def _open(self, size: Size) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # The codec's clock has 16 bits.
        rate = max(round(self.rate, 2 if self.rate < 600 else 0), 0.01)
        name, codec = for_opencv(str(self.path.absolute())), cv2.VideoWriter.fourcc(*_CODEC)
        self._writer = cv2.VideoWriter(name, cv2.CAP_FFMPEG, codec, rate, size)
        if not self._writer.isOpened():
            raise RotbenchError(f"{self.path}: cannot write a video of {size[0]} x {size[1]}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        if self._writer is None:
            return
        self._writer.release()
        # OpenCV says nothing of a write that failed.
        if not failure and not self._is_whole():
            raise RotbenchError(f"{self.path}: could not be written whole; is the disk full?")

    def _is_whole(self) -> bool:
        try:
            return (Video(self.path).length or 0) >= self.count
        except RotbenchError:
            return False
