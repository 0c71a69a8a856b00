"""Whether a video file is shorter than its container says.

The declared number of frames cannot tell: a whole file has fewer if it was trimmed without
encoding it again, if its rate varies, or if its sound outlasts its picture.
"""

from pathlib import Path
from typing import BinaryIO

_MATROSKA = bytes.fromhex("1a45dfa3")
_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"moof", b"wide", b"free", b"skip", b"uuid", b"sidx")


def is_cut_off(path: Path) -> bool:
    """True only for MP4, QuickTime, Matroska, WebM and AVI. Other containers state no length."""
    size = path.stat().st_size
    with path.open("rb") as file:
        opening = file.read(8)
        file.seek(0)
        if opening.startswith(_MATROSKA):
            return _matroska_end(file, size) > size
        if opening[4:] in _MP4_BOXES:
            return _mp4_end(file, size) > size
        return opening.startswith(b"RIFF") and 8 + int.from_bytes(opening[4:], "little") > size


def _mp4_end(file: BinaryIO, size: int) -> int:
    """Where the last known box ends. Phones append data of their own after the boxes."""
    end = 0
    while end < size:
        file.seek(end)
        header = file.read(16)
        length = int.from_bytes(header[:4])
        length = int.from_bytes(header[8:]) if length == 1 else length
        if header[4:8] not in _MP4_BOXES or length < 8:
            break
        end += length
    return end


def _matroska_end(file: BinaryIO, size: int) -> int:
    """Where the segment ends, which is the second element. A live recording leaves that open."""
    end = 0
    for _ in range(2):
        file.seek(min(end, size) + 4)
        coded = file.read(8).ljust(8, b"\0")
        width = 9 - coded[0].bit_length()
        unknown = 2 ** (7 * width) - 1
        length = int.from_bytes(coded[:width]) & unknown
        if length == unknown:
            return 0
        end += 4 + width + length
    return end
