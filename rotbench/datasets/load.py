"""From a folder or an annotation file to one split, whatever the format."""

from pathlib import Path

from rotbench.datasets.formats import coco, voc, yolo
from rotbench.datasets.layout import split_in
from rotbench.datasets.manifest import apply_manifest, find_manifest
from rotbench.datasets.records import Dataset, Splits
from rotbench.errors import RotbenchError, some
from rotbench.system.allocator import collector_paused
from rotbench.system.output import own_files

FORMATS = {"coco": coco, "voc": voc, "yolo": yolo}
TESTING_SPLITS = ("val", "test")
TRAINING_SPLITS = ("train", "trainval")


def load_dataset(
    source: Path | str,
    split: str | None = None,
    *,
    images: Path | None = None,
    limit: int | None = None,
    prefer: tuple[str, ...] = TESTING_SPLITS,
) -> Dataset:
    """Read `split`, or else the first of `prefer` that exists, or else the only one."""
    source = Path(source)
    manifest = find_manifest(source)
    splits = _find_splits(source, images)
    if split is None:
        split = next((name for name in prefer if name in splits), None)
    name = next(iter(splits)) if split is None and len(splits) == 1 else split
    if name is not None and name not in splits:
        name = split_in(name)
    if manifest and len(splits) == 1 and [name] == manifest.get("splits"):
        name = next(iter(splits))
    if name not in splits:
        wanted = f"no split {split!r}" if split else f"no {prefer[0]} split"
        raise RotbenchError(f"{source}: has {wanted}; choose --split from {some(list(splits))}")
    with collector_paused():
        dataset = splits[name]()
    if not dataset.samples:
        raise RotbenchError(f"{dataset.source}: lists no images")
    dataset.split, dataset.samples = name, dataset.samples[:limit]
    if manifest:
        apply_manifest(manifest, dataset)
    return dataset


def split_names(source: Path, images: Path | None = None) -> list[str]:
    return list(_find_splits(source, images))


def _find_splits(source: Path, images: Path | None) -> Splits:
    for path in filter(None, (source, images)):
        if not path.exists():
            raise RotbenchError(f"{path}: no such file or folder")
    files = own_files(source) if source.is_dir() else [source]
    for module in FORMATS.values():
        if splits := module.find(source, files, images):
            return splits
    raise RotbenchError(
        f"{source}: found no COCO JSON, no PASCAL VOC XML, and no YOLO images "
        f"with a data.yaml or classes.txt"
    )
