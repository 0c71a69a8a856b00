"""Where `eval` and `predict` write when the user names no folder."""

from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

from rotbench.errors import RotbenchError
from rotbench.system.files import fingerprint
from rotbench.system.output import STATE, is_finished, is_unfinished
from rotbench.system.processes import barrier

IMAGE_FILES = "image files"
"""The part of a run's identity that may change while it is unfinished."""


def free_folder(
    command: str, identity: dict[str, Any], is_identified: bool, can_resume: Callable[[Path], bool]
) -> Path:
    """`runs/COMMAND-HASH`, with a number after it if that may hold another run's results.

    `is_identified` is whether `identity` is sure to tell one model from another, and `can_resume`
    whether the work in a scratch folder is this run's.
    """
    lasting = {name: part for name, part in identity.items() if name != IMAGE_FILES}
    first = f"runs/{command}-{fingerprint(lasting)[:8]}"
    for number in count(1):
        folder = Path(first if number == 1 else f"{first}-{number}")
        if not folder.exists() or (is_identified and is_finished(folder, identity)):
            break
        if is_unfinished(folder) and all(map(can_resume, folder.glob(f"{STATE}/work/*/scratch"))):
            break
    # Every process chooses before any of them writes.
    barrier()
    return folder


def other_results(folder: Path, what: str) -> RotbenchError:
    return RotbenchError(
        f"{folder}: holds {what} in which the model or the method gave other detections; "
        f"choose another folder, or replace it with --overwrite"
    )
