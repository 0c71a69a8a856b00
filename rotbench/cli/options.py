"""Options that several commands share. Nothing heavy is imported, so that `--help` is instant."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from rotbench.errors import printable

PATH = click.Path(path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
POSITIVE = click.IntRange(min=1)
BOX_RULE = click.Choice(["auto", "mask", "ellipse", "corners"])

Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


source = together(
    click.argument("source", type=PATH),
    click.option(
        "--split", help="Such as val or train2017.  [default: val, else test; for train, train]"
    ),
    click.option("--images", type=PATH, help="The image folder, if it is not beside the labels."),
    click.option("--limit", type=POSITIVE, metavar="N", help="Use only the first N images."),
    click.option("--seed", type=click.IntRange(min=0), default=0, help="Seeds all that is random."),
)


def angles(default: str) -> Decorator:
    return click.option("--angles", default=default, help="random, 0,30,-45 or START:STOP:STEP.")


def rotation(boxes: str | None = "auto") -> Decorator:
    return together(
        click.option(
            "--boxes", type=BOX_RULE, default=boxes, help="How rotated objects are boxed."
        ),
        click.option("--canvas", type=click.Choice(["expand", "crop", "disc"]), default="expand"),
    )


device = click.option("--device", help="Such as cpu or cuda:1.  [default: the best one present]")
network = together(
    click.option("--weights", type=FILE, help="A state dict for a torchvision model."),
    click.option(
        "--size",
        type=click.IntRange(16, 8192),
        metavar="PX",
        help="The unrotated image's long side.  [default: the model's own rule]",
    ),
    device,
)
resize_canvas = click.option(
    "--resize-canvas", is_flag=True, help="Apply the size to the rotated canvas, as the paper does."
)
max_detections = click.option(
    "--max-detections", type=POSITIVE, default=100, help="For each image."
)
bin_width = click.option(
    "--bin",
    "bin_width",
    type=click.FloatRange(0.1, 360),
    default=15,
    help="Degrees in a group of stored random angles.",
)
test_time = together(
    click.option("--tta-boxes", type=click.Choice(["ellipse", "corners"]), default="ellipse"),
    click.option("--probe", type=FILE, help="An orientation probe from `calibrate`, for steer."),
    max_detections,
    click.option(
        "--precision",
        type=click.Choice(["float32", "bfloat16", "float16"]),
        default="float32",
        help="The backbone's. The shorter types are faster, and move the scores a little.",
    ),
)


def say(text: object) -> None:
    """Print a result, once however many processes there are."""
    from rotbench.system.processes import is_leader

    if is_leader():
        click.echo(text)


def say_notes(notes: Mapping[str, int], err: bool = False) -> None:
    for note, count in notes.items():
        if count:
            line = printable(f"note: {count} {note}")
            click.echo(line, err=True) if err else say(line)
