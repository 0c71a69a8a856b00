"""Process-wide settings: of the C allocator, the threads, the garbage collector and the hub."""

import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4


def claim_process() -> None:
    """Suit the whole process to rotbench. The commands call this, and the library never does."""
    # A thread that spins for long as it waits starves its partner once the cores are shared.
    # OpenMP reads these as torch is imported.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "200" if _cores_are_shared() else "2000")
        os.environ.setdefault("KMP_BLOCKTIME", "0")
    # A worker thread needs Python only for moments, and must not wait the usual 5 ms for each.
    sys.setswitchinterval(1e-3)
    limit_hub_timeout()
    # glibc hands each large array back to the kernel, which then has to zero it for the next.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
        # Aligning an array leaves crumbs beside it. Set aside for quick reuse, they keep freed
        # arrays from merging, and with changing shapes the heap grows by a gigabyte.
        libc.mallopt(_M_MXFAST, 0)


def limit_hub_timeout() -> None:
    """The hub's client overflows on a timeout past 24 days, which some set to mean no limit."""
    if len(os.environ.get("HF_HUB_ETAG_TIMEOUT", "")) > 6:
        os.environ["HF_HUB_ETAG_TIMEOUT"] = "999999"


def _cores_are_shared() -> bool:
    """Whether other work is running now, with too few cores for it and all of our threads."""
    load = Path("/proc/loadavg")
    if sys.platform != "linux" or not load.exists():
        return False
    others = int(load.read_text().split()[3].partition("/")[0]) - 1
    return others + len(os.sched_getaffinity(0)) > (os.cpu_count() or 1)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes millions of objects and no cycles, where looking for them is wasted."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
