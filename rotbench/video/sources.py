"""What the user named: a video file, a pipe, a camera or a stream's address."""

import os
import re
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Self

from rotbench.errors import RotbenchError

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv"}
    | {".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".mxf", ".dv", ".y4m", ".mjpeg", ".mjpg"}
    | {".h264", ".264", ".h265", ".265", ".hevc"}
)

_CAMERA = re.compile(r"camera:(\d{1,2})")
# One slash is enough, since that is all that `Path` leaves of an address.
_ADDRESS = re.compile(r"([a-z][a-z\d+]+):/+(.*)", re.IGNORECASE | re.DOTALL)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


@dataclass(frozen=True)
class Source:
    """Where frames come from."""

    kind: str
    """`file`, `pipe`, `camera` or `address`."""
    name: str
    """What outputs and messages call it. It never holds a password or a key."""
    target: str | bytes | int = field(repr=False)
    """What OpenCV opens."""

    @classmethod
    def of(cls, given: str | PathLike[str]) -> Self:
        """From a path, `camera:N`, or an address such as `rtsp://HOST/PATH`."""
        if not isinstance(given, str | PathLike):
            raise RotbenchError(f"expected a path, camera:N or an address, got {given!r:.40}")
        text = str(given)
        if camera := _CAMERA.fullmatch(text):
            return cls("camera", text, int(camera[1]))
        if address := _ADDRESS.fullmatch(text):
            scheme, rest = address[1].lower(), address[2]
            return cls("address", f"{scheme}://{_host(rest)}", for_opencv(f"{scheme}://{rest}"))
        path = Path(text)
        kind = "pipe" if path.is_fifo() else "camera" if path.is_char_device() else "file"
        # Absolute, or FFmpeg would take the start of `12:30.mp4` for a protocol.
        return cls(kind, str(path), for_opencv(str(path.absolute())))

    @property
    def path(self) -> Path | None:
        """Its path, if it is a file that can be read again."""
        return Path(self.name) if self.kind == "file" else None


def for_opencv(name: str) -> str | bytes:
    """A file's name, as bytes if it is not UTF-8: OpenCV crashes on the text of such a name."""
    return os.fsencode(name) if re.search("[\udc80-\udcff]", name) else name


def _host(address: str) -> str:
    """The host and port alone, since cameras also take passwords in the path and the query."""
    authority = re.split("[/?#]", address)[0]
    if "@" in address[len(authority) :]:
        # A password may hold a slash, and then nothing tells where it ends.
        return "..."
    return authority.rpartition("@")[2]
