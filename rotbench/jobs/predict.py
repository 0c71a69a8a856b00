"""`predict`: detections and pictures for images at any angle."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rotbench.datasets.layout import folded
from rotbench.datasets.rolls import rolls_of
from rotbench.drawing import draw_boxes
from rotbench.errors import RotbenchError
from rotbench.images import find_images, read_image, write_image
from rotbench.methods.base import Outcome
from rotbench.methods.robust import robust
from rotbench.models import DEFAULT_MODEL, load_detector
from rotbench.system.files import file_stamp, fingerprint, write_json
from rotbench.system.output import output_folder
from rotbench.system.processes import progress
from rotbench.system.threads import ahead


def predict(
    inputs: Sequence[Path],
    model: str = DEFAULT_MODEL,
    method: str | None = None,
    *,
    angle: str | None = None,
    weights: Path | None = None,
    device: str | None = None,
    draw_above: float = 0.5,
    rotation_map: bool = False,
    out: Path | None = None,
    **options: Any,
) -> Path:
    """Write `detections.json` and `pictures/`, and return the former's path."""
    paths = find_images(inputs)
    rolls = [None] * len(paths) if angle is None else rolls_of(paths, angle)
    detector = load_detector(model, weights=weights, device=device)
    detect = robust(detector, method, **options)
    if angle is not None and detect.method_name != "steer":
        raise RotbenchError(
            f"--angle is for --method steer; {detect.method_name} has no use for it"
        )
    if rotation_map and not detector.own_methods:
        raise RotbenchError("--rotation-map is for ACF models")
    run = (
        [(path, file_stamp(path)) for path in paths],
        detector.weights_hash,
        method,
        rolls,
        options,
    )
    out = out or Path(f"runs/predict-{fingerprint(run)[:8]}")

    with output_folder(out, "predict", sources=[*inputs, Path(model)]) as output:
        records = []
        images = progress(ahead(read_image, paths), len(paths), "predict")
        for path, name, roll, image in zip(
            paths, _picture_names(paths), rolls, images, strict=True
        ):
            if rotation_map:
                write_image(output.staging / "rotation-maps" / name, detector.rotation_map(image))
            outcome = detect.run(image, roll)
            shown = outcome.detections[outcome.detections.scores >= draw_above]
            picture = draw_boxes(image, shown.xyxy, shown.class_names, shown.scores)
            write_image(output.staging / "pictures" / name, picture)
            records.append(_record(path, f"pictures/{name}", image, outcome))
        write_json(output.staging / "detections.json", records, indent=1)
    return out / "detections.json"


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


def _record(path: Path, picture: str, image: np.ndarray, outcome: Outcome) -> dict[str, Any]:
    found = outcome.detections
    detections = [
        {"class": name, "score": round(score, 5), "xyxy": box}
        | ({} if found.angles is None else {"angle": float(found.angles[index])})
        for index, (name, score, box) in enumerate(
            zip(
                found.class_names.tolist(),
                found.scores.tolist(),
                found.xyxy.round(2).tolist(),
                strict=True,
            )
        )
    ]
    return {
        "file": str(path),
        "picture": picture,
        "width": image.shape[1],
        "height": image.shape[0],
        "angle": None if outcome.angle is None else round(outcome.angle, 1) % 360,
        "detections": detections,
    }
