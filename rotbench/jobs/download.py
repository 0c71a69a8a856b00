"""`download`: COCO and PASCAL VOC from their makers."""

import shutil
import tarfile
import zipfile
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock
from torchvision.datasets.utils import download_url, extract_archive
from torchvision.datasets.voc import DATASET_YEAR_DICT

from rotbench.datasets import arguments
from rotbench.errors import RotbenchError, first_line
from rotbench.system.files import read_lines, walk, write_text


@dataclass(frozen=True)
class Archive:
    url: str
    md5: str | None = None
    """Zip files need none: each member has a checksum, and the index is at the very end."""


def _voc(*years: str) -> list[Archive]:
    return [
        Archive(DATASET_YEAR_DICT[year]["url"], DATASET_YEAR_DICT[year]["md5"]) for year in years
    ]


def _coco(*splits: str) -> list[Archive]:
    names = [*(f"zips/{split}2017" for split in splits), "annotations/annotations_trainval2017"]
    return [Archive(f"http://images.cocodataset.org/{name}.zip") for name in names]


# Each name's archives, the folder that they unpack into, and the source that they make.
DATASETS = {
    "coco": (_coco("train", "val"), "coco", "coco"),
    "coco-val": (_coco("val"), "coco", "coco"),
    "voc": (_voc("2007", "2007-test", "2012"), "", "VOCdevkit"),
    "voc2007": (_voc("2007", "2007-test"), "", "VOCdevkit/VOC2007"),
    "voc2012": (_voc("2012"), "", "VOCdevkit/VOC2012"),
}


def download(name: str, root: Path | str) -> Path:
    """Fetch and unpack what is missing, and return the folder to use as a source."""
    archives, folder, source = DATASETS[arguments.choice(name, DATASETS, "dataset")]
    root = arguments.path(root, "root")
    work = root / ".downloads"
    work.mkdir(parents=True, exist_ok=True)
    with FileLock(work / "lock"):
        for archive in archives:
            _fetch(archive, root / folder, work)
    return root / source


def _fetch(archive: Archive, target: Path, work: Path) -> None:
    name = archive.url.rpartition("/")[2]
    record, partial = work / f"{name}.txt", work / "partial"
    if record.exists() and all((target / line).exists() for line in read_lines(record)):
        return
    shutil.rmtree(partial, ignore_errors=True)
    try:
        download_url(archive.url, partial, name, archive.md5)
        extract_archive(partial / name, partial / "unpacked", remove_finished=True)
    except (
        OSError,
        RuntimeError,
        EOFError,
        HTTPException,
        zipfile.BadZipFile,
        tarfile.TarError,
    ) as error:
        shutil.rmtree(partial, ignore_errors=True)
        raise RotbenchError(f"{archive.url}: the download failed: {first_line(error)}") from None
    files = [path.relative_to(partial / "unpacked") for path in walk(partial / "unpacked")]
    # The lists that make a split visible go last. What the user already has is kept.
    for file in sorted(files, key=lambda file: file.suffix in (".txt", ".json")):
        if not (target / file).exists():
            (target / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(partial / "unpacked" / file, target / file)
    write_text(record, "".join(f"{file.as_posix()}\n" for file in files))
    shutil.rmtree(partial)
