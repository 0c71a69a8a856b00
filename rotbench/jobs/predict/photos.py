"""`predict` on still images. Each one's entry is stored apart, so a run resumes at any of them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rotbench.acf.detector import AcfDetector, draw_rotation_map
from rotbench.images import read_image, write_image
from rotbench.jobs.predict.entries import Entry, describe, draw
from rotbench.jobs.settings import PredictSettings
from rotbench.methods.robust import RobustDetector
from rotbench.system.files import file_stamp, fingerprint, read_json, write_json
from rotbench.system.output import Output
from rotbench.system.processes import progress
from rotbench.system.threads import ahead


@dataclass(frozen=True)
class Photo:
    path: Path
    roll: float | None
    picture: str

    def entry_file(self, scratch: Path) -> Path:
        """Named by the file's stamp too, so that only a replaced image is done again."""
        return scratch / f"{fingerprint(self.path, file_stamp(self.path))}.json"


def detect_and_draw(
    detect: RobustDetector, photos: list[Photo], output: Output, settings: PredictSettings
) -> None:
    """Do the photos that have no stored entry."""
    todo = [photo for photo in photos if not photo.entry_file(output.scratch).exists()]
    images = ahead(read_image, [photo.path for photo in todo])
    for photo, image in zip(todo, progress(images, len(todo), "predict"), strict=True):
        if settings.rotation_map and isinstance(detect.detector, AcfDetector):
            rotation_map = draw_rotation_map(detect.detector.model, image)
            write_image(output.staging / "rotation-maps" / photo.picture, rotation_map)
        entry = _entry(detect, photo, image)
        write_image(output.staging / "pictures" / photo.picture, draw(image, entry, settings))
        write_json(photo.entry_file(output.scratch), entry)


def stored_work_holds(detect: RobustDetector, photos: list[Photo], scratch: Path) -> bool:
    """Without a fingerprint, the fullest stored entry is computed again and compared."""
    done = [photo for photo in photos if photo.entry_file(scratch).exists()]
    if not done:
        return True
    photo = max(done, key=lambda photo: photo.entry_file(scratch).stat().st_size)
    return read_json(photo.entry_file(scratch)) == _entry(detect, photo, read_image(photo.path))


def _entry(detect: RobustDetector, photo: Photo, image: np.ndarray) -> Entry:
    place = {"file": str(photo.path), "picture": f"pictures/{photo.picture}"}
    return place | describe(image, detect.run(image, photo.roll))
