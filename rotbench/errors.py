"""The one exception that stands for a user's mistake rather than a bug."""

from collections.abc import Sequence


class RotbenchError(ValueError):
    """Bad input. The message is one line that names the cause."""


def some(names: Sequence[object], shown: int = 5, separator: str = ", ") -> str:
    """The first few names and a count of the rest, to keep a message on one line."""
    rest = f" (and {len(names) - shown} more)" if len(names) > shown else ""
    return separator.join(map(str, names[:shown])) + rest


def raise_together(problems: Sequence[str]) -> None:
    """Report every problem at once, so that nobody fixes them one run at a time."""
    if problems:
        count = f"{len(problems)} problems: " if len(problems) > 1 else ""
        raise RotbenchError(count + some(problems, shown=10, separator="; "))


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]


def printable(text: str) -> str:
    """One line, with no control codes for a terminal to act on."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
