"""Each job's options as one checked object, from which the command line is also built.

Nothing heavy is imported here or by a subclass, so that `--help` is instant.
"""

import dataclasses
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import click

from rotbench.errors import RotbenchError

if TYPE_CHECKING:
    from rotbench.geometry import AngleSet

PATH = click.Path(path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
POSITIVE = click.IntRange(min=1)
BOX_RULE = click.Choice(["auto", "mask", "ellipse", "corners"])
CANVAS = click.Choice(["expand", "crop", "disc"])

ANGLES_HELP = "random, a list such as 0,30,-45, or START:STOP:STEP."
BOXES_HELP = (
    "A rotated object's box. mask, auto: tight round its mask, else as ellipse. ellipse: round "
    "the ellipse within its box. corners: round its turned box, which is loose."
)
CANVAS_HELP = (
    "The rotated image. expand: grows, so that nothing is cut off. crop: keeps its size. "
    "disc: its inscribed circle, so that no blank corner gives the angle away."
)


def setting(default: Any, kind: click.ParamType | None = None, help: str = "", **cli: Any) -> Any:
    """A field that `kind` checks. With `help` it is also an option, and `cli` goes to click."""
    return dataclasses.field(default=default, metadata={"kind": kind, "help": help, "cli": cli})


def flag_of(field: dataclasses.Field) -> str:
    return field.metadata.get("cli", {}).get("flag") or "--" + field.name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Settings:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, kind = getattr(self, field.name), field.metadata.get("kind")
            if kind is None or value is field.default:
                continue
            if isinstance(kind, click.Path) and not isinstance(value, str | os.PathLike):
                raise RotbenchError(f"{field.name}: expected a path, got {value!r:.60}")
            try:
                # As text, or click would read 1.5 and True as the integer 1.
                object.__setattr__(self, field.name, kind.convert(str(value), None, None))
            except click.BadParameter as error:
                raise RotbenchError(f"{field.name}: {error.message}") from None

    @classmethod
    def of(cls, job: str, /, **options: Any) -> Self:
        """These options, with None standing for the default. Any that `job` lacks is refused."""
        names = [field.name for field in dataclasses.fields(cls)]
        given = {name: value for name, value in options.items() if value is not None}
        for name in given:
            if name not in names:
                raise RotbenchError(
                    f"{name} (--{name.replace('_', '-')}) is not an option of {job}"
                )
        return cls(**given)

    def refuse(self, names: Iterable[str], reason: str) -> None:
        """Raise if any of these settings, which would have no effect, is not at its default."""
        for field in dataclasses.fields(self):
            if field.name in names and getattr(self, field.name) != field.default:
                raise RotbenchError(f"{flag_of(field)} does not apply: {reason}")


@dataclass(frozen=True, kw_only=True)
class DeviceSettings(Settings):
    device: str | None = setting(
        None, click.STRING, "Such as cpu or cuda:1.  [default: the best one present]"
    )


@dataclass(frozen=True, kw_only=True)
class ModelSettings(DeviceSettings):
    weights: Path | None = setting(None, FILE, "A state dict for a torchvision model.")
    size: int | None = setting(
        None,
        click.IntRange(16, 8192),
        "The unrotated image's long side.  [default: the model's own rule]",
        metavar="PX",
    )


@dataclass(frozen=True, kw_only=True)
class OutputSettings(Settings):
    overwrite: bool = setting(False, click.BOOL, "Replace a different earlier output.")


@dataclass(frozen=True, kw_only=True)
class RotationSettings(Settings):
    """How a dataset's images are turned and labelled."""

    angles: Any = setting("random", help=ANGLES_HELP)
    seed: int = setting(0, click.IntRange(min=0), "Seeds all that is random.")
    canvas: str = setting("expand", CANVAS, CANVAS_HELP)
    boxes: str = setting("auto", BOX_RULE, BOXES_HELP)

    @property
    def angle_set(self) -> AngleSet:
        from rotbench.geometry import AngleSet

        angles = AngleSet.parse(self.angles)
        return dataclasses.replace(angles, seed=self.seed or angles.seed)


@dataclass(frozen=True, kw_only=True)
class StagingSettings(RotationSettings):
    """How `eval` and `train` turn, label and scale images on the fly."""

    boxes: str | None = setting(  # type: ignore[assignment]
        None, BOX_RULE, f"{BOXES_HELP}  [default: a trained folder's own, else auto]"
    )
    resize_canvas: bool = setting(
        False, click.BOOL, "Apply the size to the rotated canvas, as the paper does."
    )


@dataclass(frozen=True, kw_only=True)
class ScoringSettings(Settings):
    iou: str = setting(
        "auto",
        click.Choice(["auto", "box", "oriented"]),
        "Match upright boxes, or oriented ones by their polygons. auto is oriented if every label "
        "is a rectangle and some are tilted.",
    )
    bin_width: float = setting(
        15, click.FloatRange(0.1, 360), "Degrees in a group of stored random angles.", flag="--bin"
    )


@dataclass(frozen=True, kw_only=True)
class SourceSettings(Settings):
    """Which images of a source are read."""

    split: str | None = setting(
        None, click.STRING, "Such as val or train2017.  [default: val, else test; for train, train]"
    )
    images: Path | None = setting(None, PATH, "The image folder, if it is not beside the labels.")
    limit: int | None = setting(None, POSITIVE, "Use only the first N photos.", metavar="N")
