"""`model.json`, by which a trained folder describes itself."""

from pathlib import Path
from typing import Any

from rotbench.errors import RotbenchError
from rotbench.system.files import read_json
from rotbench.system.output import is_unfinished

DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
FORMAT_VERSION = 1


def read(folder: Path) -> dict[str, Any]:
    if is_unfinished(folder):
        raise RotbenchError(f"{folder}: unfinished; run the same `rotbench train` again to resume")
    if not (folder / DESCRIPTION).is_file():
        raise RotbenchError(f"{folder}: not a trained folder: it has no {DESCRIPTION}")
    described = read_json(folder / DESCRIPTION)
    if not isinstance(described, dict) or described.get("format") != FORMAT_VERSION:
        raise RotbenchError(f"{folder}: not a model of format {FORMAT_VERSION}; upgrade rotbench")
    if missing := sorted({"kind", "classes", "method", "boxes"} - set(described)):
        raise RotbenchError(f"{folder / DESCRIPTION}: {missing[0]!r} is missing")
    return described
