"""The options of `eval`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from rotbench.errors import RotbenchError
from rotbench.methods.settings import MethodSettings
from rotbench.settings import (
    ANGLES_HELP,
    PATH,
    POSITIVE,
    OutputSettings,
    ScoringSettings,
    SourceSettings,
    StagingSettings,
    setting,
)

DEFAULT_MODEL = "fasterrcnn_resnet50_fpn"


@dataclass(frozen=True, kw_only=True)
class EvalSettings(
    OutputSettings, ScoringSettings, MethodSettings, StagingSettings, SourceSettings
):
    """What `evaluate` takes as keywords, and `rotbench eval` as options."""

    angles: Any = setting("0:360:15", help=ANGLES_HELP)
    class_map: Any = setting(None, help="MODEL_CLASS=DATASET_CLASS, joined by commas.")
    names: Sequence[str] = setting(
        (), help="What the report calls a row. Give it once for each.", flag="--name", multiple=True
    )
    tune: bool = setting(False, click.BOOL, "Also fit a head to classes that the model lacks.")
    tune_on: Any = setting(
        None, help="The source to tune heads on.  [default: the training split]", metavar="SOURCE"
    )
    epochs: int | None = setting(None, POSITIVE, "For the heads that are tuned.")
    out: Path | bool | None = setting(None, help="[default: runs/eval-HASH]", type=PATH)
    """False leaves no folder."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.class_map, str):
            pairs = [pair.partition("=") for pair in self.class_map.split(",")]
            mapping = {name.strip(): target.strip() for name, _, target in pairs}
            object.__setattr__(self, "class_map", mapping)
        if self.class_map is not None and not _is_map_of_names(self.class_map):
            raise RotbenchError("--class-map: expected MODEL_CLASS=DATASET_CLASS, joined by commas")
        names = [self.names] if isinstance(self.names, str) else self.names
        object.__setattr__(self, "names", tuple(map(str, names)))
        if self.out is not None and self.out is not False:
            object.__setattr__(self, "out", Path(str(self.out)))


def _is_map_of_names(value: Any) -> bool:
    return isinstance(value, Mapping) and all(
        name and isinstance(name, str) for name in (*value, *value.values())
    )
