"""Importing by name: a user's `py:MODULE:NAME`, and our own heavy modules on first use."""

import importlib
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rotbench.errors import RotbenchError


def deferred(path: str) -> Callable[..., Any]:
    """rotbench's function `MODULE:NAME`, imported when it is called."""
    return lambda *arguments: pkgutil.resolve_name(f"rotbench.{path}")(*arguments)


def import_users(spec: str) -> Any:
    """What `py:MODULE:NAME` names, from the working directory or the environment."""
    module, _, name = spec.removeprefix("py:").partition(":")
    if not (module and name):
        raise RotbenchError(f"{spec}: expected py:MODULE:NAME")
    # It stays on the path, since the module may import its neighbours as it runs.
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        return pkgutil.resolve_name(f"{module}:{name}")
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise RotbenchError(f"{spec}: {error}") from None
