"""`predict`: detections and pictures for images at any angle."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rotbench.acf.detector import AcfDetector, draw_rotation_map
from rotbench.datasets.layout import folded
from rotbench.datasets.rolls import rolls_of
from rotbench.detections import Detection
from rotbench.drawing import draw_boxes
from rotbench.errors import RotbenchError
from rotbench.evaluation.settings import DEFAULT_MODEL
from rotbench.images import find_images, read_image, write_image
from rotbench.jobs.folders import IMAGE_FILES, free_folder, other_results
from rotbench.jobs.settings import PredictSettings
from rotbench.methods.method import Result
from rotbench.methods.robust import RobustDetector, make_robust
from rotbench.system.files import file_stamp, fingerprint, read_json, write_json
from rotbench.system.output import Output, is_finished, output_folder
from rotbench.system.processes import progress
from rotbench.system.threads import ahead

DETECTIONS = "detections.json"


@dataclass(frozen=True)
class _Photo:
    path: Path
    roll: float | None
    picture: str

    def entry_file(self, scratch: Path) -> Path:
        """Named by the file's stamp too, so that only a replaced image is done again."""
        return scratch / f"{fingerprint(self.path, file_stamp(self.path))}.json"


def predict(
    inputs: Sequence[Path], model: Any = DEFAULT_MODEL, method: Any = None, **options: Any
) -> Path:
    """Write `detections.json` and `pictures/`, and return the former's path."""
    settings = PredictSettings.of("predict", **options)
    paths = find_images(inputs)
    rolls = [None] * len(paths) if settings.angle is None else rolls_of(paths, settings.angle)
    photos = list(map(_Photo, paths, rolls, _picture_names(paths)))
    detect = make_robust(model, method, settings)
    if settings.angle is not None:
        detect.check_takes_angle()
    if settings.rotation_map and not isinstance(detect.detector, AcfDetector):
        raise RotbenchError("--rotation-map is for ACF models")

    def can_resume(scratch: Path) -> bool:
        return bool(detect.fingerprint) or _stored_work_holds(detect, photos, scratch)

    identity = {
        "model": [detect.name, detect.fingerprint],
        "method": detect.method.name,
        "images": paths,
        "rolls": rolls,
        IMAGE_FILES: list(map(file_stamp, paths)),
    }
    for name in ("size", "tta_boxes", "max_detections", "draw_above", "rotation_map"):
        identity[name] = getattr(settings, name)
    out = settings.out or free_folder("predict", identity, bool(detect.fingerprint), can_resume)
    was_finished = is_finished(out, identity)
    if was_finished and detect.fingerprint:
        return out / DETECTIONS
    sources = [*inputs, *([Path(model)] if isinstance(model, str | Path) else [])]
    with output_folder(
        out, "predict", identity, sources, overwrite=settings.overwrite, rechecked=[IMAGE_FILES]
    ) as output:
        todo = [photo for photo in photos if not photo.entry_file(output.scratch).exists()]
        if settings.out and not can_resume(output.scratch):
            if not settings.overwrite:
                raise other_results(out, "an unfinished run")
            todo = photos
        _detect_and_draw(detect, todo, output, settings)
        entries = [read_json(photo.entry_file(output.scratch)) for photo in photos]
        if was_finished and not settings.overwrite and entries != read_json(out / DETECTIONS):
            raise other_results(out, "an earlier output")
        write_json(output.staging / DETECTIONS, entries, indent=1)
    return out / DETECTIONS


def _detect_and_draw(
    detect: RobustDetector, photos: list[_Photo], output: Output, settings: PredictSettings
) -> None:
    images = ahead(read_image, [photo.path for photo in photos])
    for photo, image in zip(photos, progress(images, len(photos), "predict"), strict=True):
        if settings.rotation_map and isinstance(detect.detector, AcfDetector):
            rotation_map = draw_rotation_map(detect.detector.model, image)
            write_image(output.staging / "rotation-maps" / photo.picture, rotation_map)
        result = detect.run(image, photo.roll)
        shown = result.detections[result.detections.scores >= settings.draw_above]
        drawn = draw_boxes(
            image, shown.xyxy, shown.class_names, shown.scores, corners=shown.corners
        )
        write_image(output.staging / "pictures" / photo.picture, drawn)
        write_json(photo.entry_file(output.scratch), _entry(photo, image, result))


def _stored_work_holds(detect: RobustDetector, photos: list[_Photo], scratch: Path) -> bool:
    """Without a fingerprint, the fullest stored entry is computed again and compared."""
    done = [photo for photo in photos if photo.entry_file(scratch).exists()]
    if not done:
        return True
    photo = max(done, key=lambda photo: photo.entry_file(scratch).stat().st_size)
    image = read_image(photo.path)
    return read_json(photo.entry_file(scratch)) == _entry(
        photo, image, detect.run(image, photo.roll)
    )


def _picture_names(paths: list[Path]) -> list[str]:
    """Each image's path below the folder that they share, as a JPEG that no other overwrites."""
    root, names, taken = os.path.commonpath([path.absolute().parent for path in paths]), [], set()
    for number, path in enumerate(paths):
        steps = path.absolute().relative_to(root).with_suffix("").parts
        stem = "/".join(step.lstrip(".") or "_" for step in steps)
        while folded(stem) in taken:
            stem += f"-{number}"
        taken.add(folded(stem))
        names.append(f"{stem}.jpg")
    return names


def _entry(photo: _Photo, image: np.ndarray, result: Result) -> dict[str, Any]:
    return {
        "file": str(photo.path),
        "picture": f"pictures/{photo.picture}",
        "width": image.shape[1],
        "height": image.shape[0],
        "angle": None if result.angle is None else round(result.angle, 1) % 360,
        "detections": list(map(_described, result.detections)),
    }


def _described(found: Detection) -> dict[str, Any]:
    described: dict[str, Any] = {
        "class": found.class_name,
        "score": round(found.score, 5),
        "xyxy": found.xyxy.round(2).tolist(),
    }
    if found.angle is not None:
        described["angle"] = found.angle
    if found.corners is not None:
        described["corners"] = found.corners.round(2).tolist()
    return described
