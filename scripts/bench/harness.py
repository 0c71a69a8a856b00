"""Running one side of a comparison in a fresh process, for its own time and peak memory."""

import multiprocessing
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

from rotbench.system.allocator import claim_process

Side = Callable[[], Callable[[], Any]]
"""Loads and warms up what it needs, and returns the work to be timed."""

# Long enough that a first run which compiles numba's kernels is not the only one.
_ENOUGH_SECONDS, _MOST_REPEATS = 20, 5


@dataclass(frozen=True)
class Comparison:
    work: str
    input: str
    against: str
    ours: Side
    peer: Side
    disagreement: Callable[[Any, Any], float]
    tolerance: float
    command: Sequence[object] = ()
    """The same work through the command line, start-up and report included."""
    goal: int | None = None
    """The ratio that rotbench sets out to reach."""


def _measure(side: Side) -> tuple[float, float, Any]:
    claim_process()
    work, times = side(), []
    while sum(times) < _ENOUGH_SECONDS and len(times) < _MOST_REPEATS:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return min(times), max(usage.ru_maxrss for usage in usages) / 1024, result


def _apart(side: Side) -> tuple[float, float, Any]:
    # A spawned process would start with its parent's peak memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_measure, side).result()


def _command_seconds(arguments: Sequence[object]) -> float:
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "rotbench", *map(str, arguments)], check=True, capture_output=True
    )
    return time.perf_counter() - start


def compare(case: Comparison) -> dict[str, Any]:
    ours, our_memory, our_result = _apart(case.ours)
    peer, peer_memory, peer_result = _apart(case.peer)
    disagreement = case.disagreement(our_result, peer_result)
    verdict = "<=" if disagreement <= case.tolerance else "FAILS"
    return {
        "work": case.work,
        "input": case.input,
        "against": case.against,
        "peer s": f"{peer:.3g}",
        "API s": f"{ours:.3g}",
        "ratio": f"{peer / ours:.3g}" if peer < 100 * ours else f"{peer / ours:.0f}",
        "goal": f"{case.goal}{' MISSED' * (peer < case.goal * ours)}" if case.goal else "",
        "command s": f"{_command_seconds(case.command):.3g}" if case.command else "",
        "peer MB": round(peer_memory),
        "API MB": round(our_memory),
        "check": f"{disagreement:.2g} {verdict} {case.tolerance:g}",
    }
