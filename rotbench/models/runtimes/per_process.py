"""State that survives neither a fork nor pickling, such as a lock or a pool of threads."""

import os
from collections.abc import Callable
from typing import Any


class PerProcess[Value]:
    """Calls `make`, which must pickle, once in each process that asks for its value."""

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make = make
        # A parent's value stays here after a fork: freeing it would wait for threads that are gone.
        self._values: dict[int, Value] = {}

    def get(self) -> Value:
        process = os.getpid()
        if process not in self._values:
            self._values.setdefault(process, self._make())
        return self._values[process]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._make,)
