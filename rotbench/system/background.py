"""One piece of work that goes on beside the caller's."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


def started[Result](work: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """`work(*arguments)` on a thread of its own, which ends with it."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work, *arguments)
    pool.shutdown(wait=False)
    return future
