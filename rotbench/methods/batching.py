"""Which views share a batch. No result depends on it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from rotbench.geometry import Size

# One view already fills a CPU's cores, and a batch only spills out of its caches.
BATCH_SIZES = {"cpu": 1, "cuda": 32}
# Apple's GPU, for one, shares the host's memory, and swaps before it says that it has run out.
_OTHER_BATCH_SIZE = 4
_MOST_PIXELS = 48 * 2**20
# A batch may have this much padding whatever its size, since a further batch has a cost too.
_FREE_PIXELS = 6 * 2**20
_MOST_PADDING = 1 / 4
# The views of two batches are sorted by shape together, so that like ones find each other.
_BATCHES_A_WINDOW = 2


class BatchSize:
    """The most views in a batch, for one job. Running out of memory lowers it."""

    def __init__(self) -> None:
        self._most = max(BATCH_SIZES.values())

    def on(self, device: object) -> int:
        """For a device, or its name. None is a CPU."""
        kind = str(device or "cpu").partition(":")[0]
        return min(self._most, BATCH_SIZES.get(kind, _OTHER_BATCH_SIZE))

    def halve(self, failed: int) -> bool:
        """After a batch of so many views did not fit. False if there is no smaller one."""
        self._most = min(self._most, max(1, failed // 2))
        return failed > 1

    def windows[Item](
        self, items: Iterable[Item], views_of: Callable[[Item], int], device: object
    ) -> Iterator[list[Item]]:
        """Consecutive items, in runs that have enough views to fill their batches."""
        window, views = [], 0
        for item in items:
            window.append(item)
            views += max(1, views_of(item))
            if self.on(device) == 1 or views >= _BATCHES_A_WINDOW * self.on(device):
                yield window
                window, views = [], 0
        if window:
            yield window


def batches(sizes: Sequence[Size], most: int, mixes_sizes: bool) -> list[list[int]]:
    """The indices of these padded sizes, in batches of at most so many with little padding."""
    if most == 1:
        return [[index] for index in range(len(sizes))]
    by_shape = sorted(range(len(sizes)), key=lambda i: (sizes[i][0] / sizes[i][1], sizes[i]))
    result: list[list[int]] = []
    for index in by_shape:
        joined = [sizes[other] for other in (*result[-1], index)] if result else []
        if 0 < len(joined) <= most and _go_together(joined, mixes_sizes):
            result[-1].append(index)
        else:
            result.append([index])
    return result


def _go_together(sizes: list[Size], mixes_sizes: bool) -> bool:
    pixels = len(sizes) * max(width for width, _ in sizes) * max(height for _, height in sizes)
    padding = pixels - sum(map(math.prod, sizes))
    allowed = max(_FREE_PIXELS, _MOST_PADDING * pixels) if mixes_sizes else 0
    return pixels <= _MOST_PIXELS and padding <= allowed
