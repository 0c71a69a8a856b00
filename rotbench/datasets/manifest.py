"""The manifest of a rotated set: how it was made, and each image's angle and unrotated size."""

from functools import cache
from pathlib import Path
from typing import Any

from rotbench.datasets import parsing
from rotbench.datasets.records import Dataset
from rotbench.errors import RotbenchError, raise_together
from rotbench.system.files import fingerprint, opening_of, read_json, write_json
from rotbench.system.output import STATE, is_unfinished

MANIFEST = "manifest.json"
CONTACT_SHEET = "contact-sheet.jpg"
FORMAT_VERSION = 1
_MARK = "rotbench_dataset"


def write_manifest(root: Path, datasets: list[Dataset], description: dict[str, Any]) -> None:
    images = {
        sample.path.name: {
            "angle": sample.angle,
            "source_id": sample.source_id,
            "source_size": sample.source_size,
            "source_marks": sample.source_marks,
        }
        for dataset in datasets
        for sample in dataset.samples
    }
    splits = [dataset.split for dataset in datasets]
    manifest = {_MARK: FORMAT_VERSION, **description, "splits": splits, "images": images}
    write_json(root / MANIFEST, manifest, indent=1)


def find_manifest(source: Path) -> dict[str, Any] | None:
    """The manifest of the rotated set that `source` is, or lies in."""
    source = source.resolve()
    for folder in [source, *source.parents[:5]]:
        if (folder / STATE).is_dir() and is_unfinished(folder):
            raise RotbenchError(f"{folder}: unfinished; run the command that writes it again")
        if (path := folder / MANIFEST).is_file() and _MARK.encode() in opening_of(path):
            manifest = read_json(path)
            if not isinstance(manifest, dict) or manifest.get(_MARK) != FORMAT_VERSION:
                raise RotbenchError(f"{path}: not format {FORMAT_VERSION}; upgrade rotbench")
            return manifest
    return None


def apply_manifest(manifest: dict[str, Any], dataset: Dataset) -> None:
    problems = parsing.Problems()
    with problems.at(MANIFEST):
        dataset.rotated = {key: manifest[key] for key in ("angles", "seed", "canvas", "boxes")}
        if manifest.get("oriented"):
            dataset.rotated["oriented"] = True
        if dataset.rotated["angles"] != "random":
            angles = dataset.rotated["angles"]
            parsing.numbers(angles, "angles", len(angles))
        if len(manifest["splits"]) == 1:
            dataset.split = str(manifest["splits"][0])
    set_hash = cache(lambda: fingerprint(manifest))
    for sample in dataset.samples:
        with problems.at(MANIFEST, sample.path.name):
            record = manifest["images"][sample.path.name]
            sample.angle = parsing.number(record["angle"], "angle")
            sample.source_id = record["source_id"]
            parsing.id_key(sample.source_id)
            sample.source_size = parsing.image_size(*record["source_size"])
            # Without marks, an id tells photos apart only within this split of this set.
            marks = record.get("source_marks")
            marks = marks or [fingerprint(set_hash(), dataset.split, sample.source_id)]
            sample.source_marks = tuple(map(str, marks))
    raise_together(problems)
