"""Running each side of a comparison in a fresh process, for its own time and peak memory."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from rotbench.system.allocator import claim_process

Side = Callable[[], Callable[[], Any]]
"""Imports and loads what it needs, and returns the work to be timed, not yet warmed up.

It must pickle. A side that several comparisons share is measured once.
"""

_MOST_RUNS = 6


@dataclass(frozen=True)
class Comparison:
    """One row of the benchmark."""

    work: str
    input: str
    against: str
    ours: Side
    peer: Side | None
    """With none, the targets apply to rotbench's own figure instead of a ratio."""
    disagreement: Callable[[Any, Any], float] | None = None
    """How far apart our result and the peer's are. Above `tolerance`, the benchmark fails."""
    tolerance: float = 0
    command: Sequence[object] = ()
    """The same work through the command line, start-up and report included."""
    must: float | None = None
    aim: float | None = None
    at_most: bool = False
    """The targets are ceilings on our figure over the peer's, not floors on theirs over ours."""
    measure: Literal["time", "memory", "count"] = "time"
    """For a count, the work returns a number. Only work that is timed is repeated."""
    unit: str = ""
    """What a count counts."""
    seconds: float = 10
    """Each side is repeated until it has run for so long, or six times."""
    unmeasured: str = ""
    """Why this machine cannot run the row, which is then listed with no figures."""


@dataclass(frozen=True)
class Measurement:
    """What one side took, in seconds and megabytes."""

    set_up: float
    cold: float
    """The first run in the process."""
    warm: float
    """The best run."""
    cpu: float
    """The least CPU time of a run, over all threads and finished child processes."""
    memory: float
    """The peak of the largest process."""
    result: Any


def largest_difference(ours: Any, peer: Any) -> float:
    """A `disagreement` for results that are arrays of numbers."""
    return np.abs(np.subtract(ours, peer)).max()


def _cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _measure(side: Side, seconds: float) -> Measurement:
    claim_process()
    start = time.perf_counter()
    work = side()
    set_up = time.perf_counter() - start
    times, cpu_times = [], []
    while not times or (sum(times) < seconds and len(times) < _MOST_RUNS):
        start, cpu_start = time.perf_counter(), _cpu_seconds()
        result = work()
        times.append(time.perf_counter() - start)
        cpu_times.append(_cpu_seconds() - cpu_start)
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    memory = max(usage.ru_maxrss for usage in usages) / 1024
    return Measurement(set_up, times[0], min(times), min(cpu_times), memory, result)


@cache
def measure(side: Side, seconds: float) -> Measurement:
    """Run a side in a process of its own: once, and then again until `seconds` have passed."""
    # A spawned process would start with its parent's peak memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_measure, side, seconds).result()


def command_seconds(arguments: Sequence[object]) -> float:
    """The wall time of one rotbench command."""
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "rotbench", *map(str, arguments)], check=True, capture_output=True
    )
    return time.perf_counter() - start


@dataclass(frozen=True)
class Outcome:
    """A comparison and its figures."""

    case: Comparison
    ours: Measurement | None = None
    peer: Measurement | None = None
    disagreement: float | None = None
    command: float | None = None

    @property
    def agrees(self) -> bool:
        return self.disagreement is None or self.disagreement <= self.case.tolerance

    def figure(self, side: Measurement, cold: bool = False) -> float:
        """The side's seconds, megabytes or count."""
        if self.case.measure == "time":
            return side.cold if cold else side.warm
        return side.memory if self.case.measure == "memory" else side.result

    def ratio(self, cold: bool = False) -> float:
        """What the targets apply to."""
        ours = self.figure(self.ours, cold)
        if self.peer is None:
            return ours
        peer = self.figure(self.peer, cold)
        return ours / peer if self.case.at_most else peer / ours

    def reaches(self, target: float) -> bool:
        return self.ratio() <= target if self.case.at_most else self.ratio() >= target


def compare(case: Comparison) -> Outcome:
    if case.unmeasured:
        return Outcome(case)
    seconds = case.seconds if case.measure == "time" else 0
    ours = measure(case.ours, seconds)
    peer = measure(case.peer, seconds) if case.peer else None
    disagreement = case.disagreement(ours.result, peer.result) if case.disagreement else None
    command = command_seconds(case.command) if case.command else None
    return Outcome(case, ours, peer, disagreement, command)
