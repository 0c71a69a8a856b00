"""From what the user named to the photos and clips of one run, each checked and with its roll."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rotbench.datasets.layout import folded
from rotbench.datasets.parsing import Problems
from rotbench.datasets.rolls import rolls_of
from rotbench.errors import RotbenchError, raise_together
from rotbench.images import find_images, is_image
from rotbench.jobs.predict.clips import Clip
from rotbench.jobs.predict.photos import Photo
from rotbench.jobs.settings import PredictSettings
from rotbench.system.output import own_files
from rotbench.video.reading import Video
from rotbench.video.roll_log import RollLog, read_roll_log
from rotbench.video.sources import Source, is_video


@dataclass(frozen=True)
class Inputs:
    photos: list[Photo]
    clips: list[Clip]
    places: list[Path]
    """The files and folders that were named."""

    @property
    def files(self) -> list[Path]:
        videos = [clip.source.path for clip in self.clips if clip.source.path]
        return [photo.path for photo in self.photos] + videos


def find_inputs(named: Sequence[Path | str], settings: PredictSettings) -> Inputs:
    sources = list(map(Source.of, named))
    places = [source.path for source in sources if source.path]
    is_live = len(places) < len(sources)
    if is_live and len(sources) > 1:
        raise RotbenchError("a camera, a pipe or a stream must be the only input")
    images, files = _images_and_videos(places)
    videos = sources if is_live else list(map(Source.of, files))
    names = ["live.mp4"] if is_live else _output_names(files, ".mp4")
    if not videos:
        settings.refuse(["duration", "log_start"], "there is no video")
    if not images:
        settings.refuse(["rotation_map"], "it is for images")
    logs = _roll_logs(videos, settings)
    clips = list(map(Clip, videos, logs, [f"videos/{name}" for name in names], strict=True))
    rolls = (
        rolls_of(images, settings.angle)
        if images and settings.angle is not None
        else [None] * len(images)
    )
    return Inputs(
        list(map(Photo, images, rolls, _output_names(images, ".jpg"), strict=True)), clips, places
    )


def _images_and_videos(places: list[Path]) -> tuple[list[Path], list[Path]]:
    files = []
    for place in places:
        if str(place).isdigit() and not place.exists():
            raise RotbenchError(f"{place}: no such file; a camera is named as camera:{place}")
        if not place.is_dir():
            files.append(place)
        elif found := [path for path in own_files(place) if is_image(path) or is_video(path)]:
            files += found
        else:
            raise RotbenchError(f"{place}: holds no images or videos")
    videos = list(dict.fromkeys(filter(is_video, files)))
    problems = Problems()
    for path in videos:
        with problems.at(""):
            next(iter(Video(path)))
    raise_together(problems)
    return find_images(path for path in files if not is_video(path)), videos


def _roll_logs(videos: list[Source], settings: PredictSettings) -> Sequence[RollLog | None]:
    if videos and settings.angle and Path(settings.angle).is_file():
        # A live source is opened once only, so its length is not known here.
        video = Video(videos[0]) if videos[0].path else None
        seconds = video.length / video.rate if video and video.length else None
        if log := read_roll_log(Path(settings.angle), settings.log_start, seconds):
            if len(videos) > 1:
                raise RotbenchError(f"{settings.angle}: a table of times is for one video only")
            return [log]
    settings.refuse(["log_start"], "--angle is not a table of times")
    if not videos or settings.angle is None:
        return [None] * len(videos)
    return list(map(RollLog.constant, rolls_of([video.name for video in videos], settings.angle)))


def _output_names(paths: list[Path], suffix: str) -> list[str]:
    """Each file's path below the folder that they share, under a name that no other overwrites."""
    if not paths:
        return []
    root, names, taken = os.path.commonpath([path.absolute().parent for path in paths]), [], set()
    for number, path in enumerate(paths):
        steps = path.absolute().relative_to(root).with_suffix("").parts
        stem = "/".join(step.lstrip(".") or "_" for step in steps)
        while folded(stem) in taken:
            stem += f"-{number}"
        taken.add(folded(stem))
        names.append(stem + suffix)
    return names
