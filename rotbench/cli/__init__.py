"""The command line: it parses options, calls one library function, and prints."""

import atexit
import gc
import logging
import sys

import click

from rotbench import __version__
from rotbench.cli import data, measure, models, report
from rotbench.errors import RotbenchError, printable
from rotbench.system.allocator import claim_process


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__)
def rotbench() -> None:
    """Measure what an object detector loses at each angle, and get it back."""
    from PIL import Image

    # rotbench's own limit is higher, and is checked before an image is decoded.
    Image.MAX_IMAGE_PIXELS = None


for module in (data, measure, models, report):
    for command in module.COMMANDS:
        rotbench.add_command(command)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from rotbench.system.processes import is_leader

        if is_leader():
            click.echo(printable(record.getMessage()), err=True)


def main(arguments: list[str] | None = None) -> int:
    """Run a command. Bad input ends in one line and a non-zero status, never in a traceback."""
    claim_process()
    atexit.register(_skip_last_collection)
    log = logging.getLogger("rotbench")
    log.handlers, log.propagate = [_Stderr()], False
    log.setLevel(logging.INFO)
    try:
        return rotbench.main(arguments, "rotbench", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.ClickException as error:
        message, status = error.format_message(), 2
    except RotbenchError as error:
        message, status = str(error), 1
    except OSError as error:
        message, status = (
            ": ".join(map(str, filter(None, [error.filename, error.strerror or error]))),
            1,
        )
    except click.Abort:
        message, status = _interruption(arguments or sys.argv[1:]), 130
    print(f"rotbench: {printable(message)}", file=sys.stderr)
    return status


def _skip_last_collection() -> None:
    """Python would search all that numba has made for cycles, only to exit afterwards."""
    # Triton, which comes with torch, prints a page about leaks unless it is collected.
    if "triton" not in sys.modules:
        gc.freeze()


def _interruption(arguments: list[str]) -> str:
    resumes = arguments[:1] in (["make-dataset"], ["eval"], ["train"], ["predict"], ["demo"])
    return "interrupted" + "; the same command goes on from here" * resumes
