"""Options that several commands share. Nothing heavy is imported, so that `--help` is instant."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import click

from rotbench.errors import printable
from rotbench.settings import (
    Settings,
    flag_of,
)

Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def of(settings: type[Settings], *names: str) -> Decorator:
    """An option for each of these fields, or for every field that has help.

    An option that is not given comes as None, so that the default stays the field's alone.
    """
    decorators = []
    for field in fields(settings):
        if not field.metadata.get("help") or (names and field.name not in names):
            continue
        flag, text = flag_of(field), field.metadata["help"]
        options = {"type": field.metadata["kind"], "default": None} | field.metadata["cli"]
        options.pop("flag", None)
        if isinstance(field.default, bool):
            flag += f"/--no-{flag[2:]}" if field.default else ""
            options["is_flag"] = True
        elif field.default not in (None, ()):
            text += f"  [default: {field.default}]"
        decorators.append(click.option(flag, field.name, help=text, **options))
    return together(*decorators)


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
