"""`predict` on a video. Each frame's entry is added to a journal, from which a killed run resumes.

An MP4 file cannot be added to, so a resumed run decodes, follows and draws the earlier frames
again. It spares them the detector, and gives exactly what one whole run gives.
"""

import json
import logging
import os
import signal
import threading
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path

from rotbench.jobs.predict.entries import Entry, describe, draw
from rotbench.jobs.settings import PredictSettings
from rotbench.methods.robust import RobustDetector
from rotbench.system.files import file_stamp, fingerprint, read_json, write_json
from rotbench.system.output import Output
from rotbench.system.processes import progress
from rotbench.video.containers import is_cut_off
from rotbench.video.reading import Frame, Video
from rotbench.video.roll_log import RollLog
from rotbench.video.sources import Source
from rotbench.video.stream import Stream
from rotbench.video.writing import VideoWriter

log = logging.getLogger(__name__)

# The entry that is computed again is among so many, since the roll must be followed up to it.
_CHECKED_FRAMES = 300
_NOTES = {
    "dropped": "dropped to keep up",
    "damaged": "could not be decoded",
    "outside_log": "outside the log's times, so their roll was estimated",
}


@dataclass(frozen=True)
class Clip:
    source: Source
    rolls: RollLog | None
    video: str
    """Where the video that is drawn of it goes, below the output folder."""

    @property
    def rolls_hash(self) -> list[int] | None:
        if self.rolls is None:
            return None
        columns = self.rolls.times, self.rolls.rolls
        return [self.rolls.is_by_frame, *(zlib.crc32(column.tobytes()) for column in columns)]

    def journal(self, scratch: Path) -> Path:
        """Named by the file's stamp too, so that only a replaced video is done again."""
        stamp = self.source.path and file_stamp(self.source.path)
        return scratch / f"{fingerprint(self.source.name, stamp)}.jsonl"

    def roll_of(self, frame: Frame) -> float | None:
        return self.rolls.roll_at(frame.number, frame.time) if self.rolls else None


def detect_and_draw(
    detect: RobustDetector, clip: Clip, output: Output, settings: PredictSettings
) -> Entry:
    """Finish the clip's journal and its video, and return its summary."""
    summary_file = clip.journal(output.scratch).with_suffix(".summary")
    if not (summary_file.exists() and (output.staging / clip.video).exists()):
        write_json(summary_file, _work_through(detect, clip, output, settings))
    summary = read_json(summary_file)
    notes = [f"{summary[count]} {note}" for count, note in _NOTES.items() if summary[count]]
    notes += ["the file is cut off there"] * summary["cut_off"]
    extent = f"{summary['frames']} frames, the last at {summary['end']:.2f} s"
    log.info("%s: %s", clip.source.name, "; ".join([extent, *notes]))
    return summary


def _work_through(
    detect: RobustDetector, clip: Clip, output: Output, settings: PredictSettings
) -> Entry:
    video, stream, path = Video(clip.source, settings.duration), Stream(detect), clip.source.path
    journal = clip.journal(output.scratch)
    journal.touch()
    os.truncate(journal, sum(map(len, stored_lines(journal))))
    end, outside_log = 0.0, 0
    with (
        VideoWriter(output.staging / clip.video, video.rate) as writer,
        journal.open("a", buffering=1, newline="") as appended,
        closing(stored_lines(journal)) as stored,
        nullcontext() if path else _stopped_by_signals(video),
    ):
        for frame in progress(video, video.length, "predict", "frame") if video.length else video:
            if line := next(stored, None):
                stream.skip(frame.pixels, clip.roll_of(frame))
                entry = json.loads(line)
            else:
                entry = _entry(stream, clip, frame)
                appended.write(json.dumps(entry, separators=(",", ":")) + "\n")
            writer.write(draw(frame.pixels, entry, settings))
            end = entry["time"]
            outside_log += clip.rolls is not None and clip.roll_of(frame) is None
    return {
        "file": clip.source.name,
        "video": clip.video,
        "frames": writer.count,
        "end": end,
        "cut_off": bool(path and not video.is_stopped and is_cut_off(path)),
        "dropped": video.dropped,
        "damaged": video.damaged,
        "outside_log": outside_log,
        "probes": stream.probes,
    }


@contextmanager
def _stopped_by_signals(video: Video) -> Iterator[None]:
    """Ctrl-C is the usual end of a recording, so it finishes the run. A second one abandons it."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()

    def stop(*details: object) -> None:
        if video.is_stopped:
            raise KeyboardInterrupt
        video.stop()

    earlier = {number: signal.signal(number, stop) for number in numbers}
    log.info("Reading %s; Ctrl-C finishes", video.source.name)
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def stored_lines(journal: Path) -> Generator[str]:
    """Each stored entry's JSON, up to any that a kill or a power cut left unfinished."""
    if journal.exists():
        with journal.open(encoding="latin-1", newline="") as file:
            yield from takewhile(lambda line: line.endswith("\n") and "\0" not in line, file)


def stored_work_holds(detect: RobustDetector, clips: list[Clip], scratch: Path) -> bool:
    """Without a fingerprint, one full entry is computed again and compared."""
    for clip in clips:
        lines = islice(stored_lines(clip.journal(scratch)), _CHECKED_FRAMES)
        if clip.source.path and (fullest := max(lines, key=len, default=None)):
            entry, stream = json.loads(fullest), Stream(detect)
            for frame in Video(clip.source):
                if frame.number == entry["frame"]:
                    return entry == _entry(stream, clip, frame)
                stream.skip(frame.pixels, clip.roll_of(frame))
    return True


def _entry(stream: Stream, clip: Clip, frame: Frame) -> Entry:
    place = {"file": clip.source.name, "video": clip.video}
    moment = {"frame": frame.number, "time": round(frame.time, 4)}
    return place | moment | describe(frame.pixels, stream.run(frame.pixels, clip.roll_of(frame)))
