"""A user's own method: `py:MODULE:NAME`, or an object."""

import re
from collections.abc import Callable
from typing import Any

from rotbench.detections import Detections
from rotbench.errors import RotbenchError
from rotbench.methods.method import Method, MethodOptions, Result
from rotbench.methods.views import Views
from rotbench.system.imports import import_users


class FunctionMethod(Method):
    def __init__(self, function: Callable[[Views], Detections | Result]) -> None:
        self.function, self.name = function, getattr(function, "__name__", type(function).__name__)

    def run(self, views: Views) -> Detections | Result:
        return self.function(views)


def as_method(method: Any) -> Method:
    if isinstance(method, type) and issubclass(method, Method):
        return method()
    if isinstance(method, Method):
        return method
    if callable(method):
        return FunctionMethod(method)
    raise RotbenchError(
        f"method: expected a name, a rotbench.Method or a function of Views, got {method!r:.60}"
    )


def build(name: re.Match[str], options: MethodOptions) -> Method:
    return as_method(import_users(name[0]))
