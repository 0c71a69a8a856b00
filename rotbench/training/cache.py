"""Feature maps on disk, within a budget."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from rotbench.geometry import Rotation
from rotbench.models.split import Maps
from rotbench.system.caches import features_folder
from rotbench.system.files import write_bytes
from rotbench.system.processes import world_size

_SUFFIX = ".features"
_SPARE_BYTES = 2 * 10**9


@dataclass(frozen=True)
class Features:
    """A head's input, and the rotation from the resized image to the view that it shows."""

    maps: Maps
    rotation: Rotation


class FeatureCache:
    """Room is made by deleting what earlier runs used longest ago, never what this one uses."""

    def __init__(self, folder: Path | None, budget_gb: float) -> None:
        self.folder, self.is_full = folder or features_folder(), budget_gb <= 0
        self.budget_bytes = budget_gb * 10**9
        self._older: list[tuple[float, int, Path]] = []
        for path in [] if self.is_full else self.folder.glob(f"*{_SUFFIX}"):
            with suppress(FileNotFoundError):
                status = path.stat()
                self._older.append((status.st_mtime, status.st_size, path))
        self._older.sort(reverse=True)
        # Processes cannot see each other's writes, so each may fill only its share.
        self._room = (self.budget_bytes - sum(size for _, size, _ in self._older)) / world_size()

    def holds(self, key: str) -> bool:
        """Whether the entry is there. Asking marks it as this run's."""
        try:
            os.utime(self._path(key))
        except OSError:
            return False
        return True

    def read(self, key: str) -> Features | None:
        try:
            with safe_open(self._path(key), "pt") as file:
                maps = [file.get_tensor(name).permute(0, 3, 1, 2) for name in sorted(file.keys())]
                angle, *pairs, canvas = json.loads(file.metadata()["rotation"])
        except OSError, SafetensorError:
            return None
        return Features(maps, Rotation(angle, *map(tuple, pairs), canvas))  # type: ignore

    def write(self, key: str, features: Features) -> None:
        if self.is_full:
            return
        maps = {
            str(i): m.permute(0, 2, 3, 1).contiguous().cpu() for i, m in enumerate(features.maps)
        }
        content = save(maps, {"rotation": json.dumps(astuple(features.rotation))})
        while self._room < len(content) and self._older:
            modified, size, path = self._older.pop()
            with suppress(FileNotFoundError):
                if path.stat().st_mtime == modified:
                    path.unlink()
                    self._room += size
        self.is_full = True
        # A cache that cannot be written costs time, and nothing else.
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            if len(content) <= min(self._room, shutil.disk_usage(self.folder).free - _SPARE_BYTES):
                write_bytes(self._path(key), content)
                self._room, self.is_full = self._room - len(content), False

    def _path(self, key: str) -> Path:
        return self.folder / (key + _SUFFIX)
