"""`predict`: detections and pictures for images and videos at any angle."""

import filecmp
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from rotbench.acf.detector import AcfDetector
from rotbench.errors import RotbenchError
from rotbench.evaluation.settings import DEFAULT_MODEL
from rotbench.jobs.folders import IMAGE_FILES, free_folder, other_results
from rotbench.jobs.predict import clips, photos
from rotbench.jobs.predict.entries import write_entries
from rotbench.jobs.predict.inputs import Inputs, find_inputs
from rotbench.jobs.settings import PredictSettings
from rotbench.methods.robust import RobustDetector, make_robust
from rotbench.system.files import file_stamp, write_json
from rotbench.system.output import is_finished, output_folder

DETECTIONS, VIDEOS = "detections.json", "videos.json"

_DECIDING_SETTINGS = ("size", "tta_boxes", "centre", "max_detections", "duration")
_DRAWING_SETTINGS = ("draw_above", "rotation_map", "level")


def predict(
    inputs: Sequence[Path | str], model: Any = DEFAULT_MODEL, method: Any = None, **options: Any
) -> Path:
    """Write `detections.json`, `pictures/` and `videos/`, and return the first one's path."""
    settings = PredictSettings.of("predict", **options)
    found = find_inputs(inputs, settings)
    detect = make_robust(model, method, settings)
    _check_options(detect, settings)

    def can_resume(scratch: Path) -> bool:
        return bool(detect.fingerprint) or (
            photos.stored_work_holds(detect, found.photos, scratch)
            and clips.stored_work_holds(detect, found.clips, scratch)
        )

    identity = _identity(detect, found, settings)
    out = settings.out or free_folder("predict", identity, bool(detect.fingerprint), can_resume)
    was_finished = is_finished(out, identity)
    if was_finished and detect.fingerprint:
        return out / DETECTIONS
    sources = [*found.places, *([Path(model)] if isinstance(model, str | Path) else [])]
    with output_folder(
        out, "predict", identity, sources, overwrite=settings.overwrite, rechecked=[IMAGE_FILES]
    ) as output:
        if settings.out and not can_resume(output.scratch):
            if not settings.overwrite:
                raise other_results(out, "an unfinished run")
            for path in list(output.scratch.iterdir()):
                path.unlink()
        photos.detect_and_draw(detect, found.photos, output, settings)
        summaries = [clips.detect_and_draw(detect, clip, output, settings) for clip in found.clips]
        if summaries:
            write_json(output.staging / VIDEOS, summaries, indent=1)
        staged = output.staging / DETECTIONS
        write_entries(staged, _stored_entries(found, output.scratch))
        must_match = was_finished and not settings.overwrite
        if must_match and not filecmp.cmp(staged, out / DETECTIONS, shallow=False):
            raise other_results(out, "an earlier output")
    return out / DETECTIONS


def _check_options(detect: RobustDetector, settings: PredictSettings) -> None:
    if settings.angle is not None:
        detect.check_takes_angle()
    if "angle" not in detect.method.uses:
        settings.refuse(["level"], f"{detect.method.name} finds no roll; use --method steer")
    if settings.rotation_map and not isinstance(detect.detector, AcfDetector):
        raise RotbenchError("--rotation-map is for ACF models")


def _identity(detect: RobustDetector, found: Inputs, settings: PredictSettings) -> dict[str, Any]:
    identity: dict[str, Any] = {
        "model": [detect.name, detect.fingerprint],
        "method": detect.method.name,
        "images": [photo.path for photo in found.photos],
        "videos": [clip.source.name for clip in found.clips],
        "rolls": [photo.roll for photo in found.photos] + [clip.rolls_hash for clip in found.clips],
        IMAGE_FILES: list(map(file_stamp, found.files)),
    }
    if any(clip.source.path is None for clip in found.clips):
        # A camera never shows the same again, so no run may resume or replace another's.
        identity["start of the recording"] = str(datetime.now())
    for name in (*_DECIDING_SETTINGS, *_DRAWING_SETTINGS):
        identity[name] = getattr(settings, name)
    return identity


def _stored_entries(found: Inputs, scratch: Path) -> Iterator[str]:
    for photo in found.photos:
        yield photo.entry_file(scratch).read_text()
    for clip in found.clips:
        yield from clips.stored_lines(clip.journal(scratch))
