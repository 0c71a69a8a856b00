"""A video's frames as a viewer shows them: RGB, 8 bits, turned as its rotation tag says."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from typing import Any

import cv2
import numpy as np

from rotbench.errors import RotbenchError
from rotbench.video.containers import is_cut_off
from rotbench.video.sources import Source

_USUAL_RATE = 25.0
# OpenCV reports a damaged frame as it does the end, so only many failures in a row are the end.
_MOST_FAILURES, _MOST_FAILING_SECONDS = 2000, 10
_SQUARE_WITHIN = 0.02
_POLL_SECONDS, _CLOSING_SECONDS = 0.1, 2


@dataclass(frozen=True, eq=False)
class Frame:
    """One picture of a video."""

    number: int
    """Counted from 0. The frames that a live source dropped count too."""
    time: float
    """Seconds since the first frame."""
    pixels: np.ndarray
    """(H, W, 3) RGB `uint8`."""


class Video:
    """The `Frame`s of a file, a named pipe, `camera:N` or a stream's address, to iterate once.

    A live source gives its newest frame each time, and counts the others in `dropped`. With a
    `duration`, it ends after so many seconds.
    """

    def __init__(self, source: Source | str | PathLike[str], duration: float | None = None) -> None:
        self.source = source if isinstance(source, Source) else Source.of(source)
        self._capture = _open(self.source)
        rate, length = map(self._capture.get, (cv2.CAP_PROP_FPS, cv2.CAP_PROP_FRAME_COUNT))
        self.rate: float = rate if 0 < rate <= 1000 else _USUAL_RATE
        """Frames a second, on average."""
        self.length = round(length) if length > 0 else None
        """Roughly how many frames it has, if it says."""
        is_recording = self.source.kind == "address" and self.length is not None
        self.is_live = self.source.path is None and not is_recording
        self.duration, self.is_stopped = duration, False
        self.dropped = 0
        self.damaged = 0
        """Frames that could not be decoded."""

    def __iter__(self) -> Iterator[Frame]:
        return self._newest() if self.is_live else self._every_frame()

    def stop(self) -> None:
        """End the iteration early. Another thread or a signal's handler may call this."""
        self.is_stopped = True

    def _every_frame(self) -> Iterator[Frame]:
        capture, frame, start = self._capture, None, None
        # Motion JPEG has no clock, and FFmpeg makes one up.
        is_jpeg = capture.get(cv2.CAP_PROP_FOURCC) == cv2.VideoWriter.fourcc(*"MJPG")
        by_arrival = self.is_live and (is_jpeg or self.source.kind == "camera")
        try:
            while not self.is_stopped and (bgr := self._decode()) is not None:
                now = time.monotonic() if by_arrival else capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                start = now if start is None else start
                seconds = now - start
                if frame and seconds <= frame.time:
                    # The clock is missing, or began again where two recordings were joined.
                    seconds = frame.time + 1 / self.rate
                if self.duration and round(seconds, 6) >= self.duration:
                    self.stop()
                    break
                number = frame.number + 1 if frame else 0
                frame = Frame(number, seconds, _as_shown(bgr, capture))
                yield frame
        finally:
            capture.release()
        if frame is None and not self.is_stopped:
            raise RotbenchError(f"{self.source.name}: holds no frame that can be decoded")

    def _decode(self) -> np.ndarray | None:
        start = time.monotonic()
        for failures in range(_MOST_FAILURES):
            is_read, bgr = self._capture.read()
            if is_read:
                self.damaged += failures
                return bgr
            if time.monotonic() - start > _MOST_FAILING_SECONDS:
                break
        return None

    def _newest(self) -> Iterator[Frame]:
        """A thread reads as fast as frames come, and each one that it reads replaces the last."""
        newest: deque[Frame] = deque(maxlen=1)
        arrival, errors = threading.Event(), []

        def read() -> None:
            try:
                for frame in self._every_frame():
                    newest.append(frame)
                    arrival.set()
            except Exception as error:
                errors.append(error)

        # A daemon, because nothing can wake a thread that waits for a silent source.
        reader, expected = threading.Thread(target=read, daemon=True), 0
        reader.start()
        try:
            while (reader.is_alive() and not self.is_stopped) or newest:
                arrival.wait(_POLL_SECONDS)
                arrival.clear()
                if newest:
                    frame = newest.pop()
                    self.dropped += frame.number - expected
                    expected = frame.number + 1
                    yield frame
        finally:
            self.stop()
            reader.join(_CLOSING_SECONDS)
        if errors:
            raise errors[0]


def _open(source: Source) -> Any:
    path = source.path
    if path and not path.is_file():
        raise RotbenchError(f"{path}: the video is missing")
    backend = cv2.CAP_ANY if source.kind == "camera" else cv2.CAP_FFMPEG
    capture = cv2.VideoCapture(source.target, backend)
    if capture.isOpened():
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        return capture
    if path is None:
        cause = "cannot open it, or it sends no video"
    elif is_cut_off(path):
        cause = "cut off before its index, without which no frame can be decoded"
    else:
        cause = "cannot read the video: it has no picture, or its recording was never finished"
    raise RotbenchError(f"{source.name}: {cause}")


def _as_shown(bgr: np.ndarray, capture: Any) -> np.ndarray:
    """In RGB and with square pixels, since no others can be turned."""
    across, down = map(capture.get, (cv2.CAP_PROP_SAR_NUM, cv2.CAP_PROP_SAR_DEN))
    stretch = across / down if across > 0 and down > 0 else 1
    if abs(stretch - 1) > _SQUARE_WITHIN and 1 / 4 <= stretch <= 4:
        is_on_its_side = capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180 == 90
        fx, fy = (1, stretch) if is_on_its_side else (stretch, 1)
        bgr = cv2.resize(bgr, None, fx=fx, fy=fy)
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
