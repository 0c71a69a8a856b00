"""Necks and detection heads, each a `Head` over a backbone's maps."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HeadShape:
    """The size of a new head. The defaults are the published ones; smaller ones suit a CPU."""

    width: int = 256
    depth: int | None = None
    """Convolutions in a tower, or layers in a transformer."""
    strides: tuple[int, int] | None = None
    """The finest and the coarsest level."""

    @property
    def all_strides(self) -> list[int]:
        assert self.strides
        finest, coarsest = self.strides
        return [2**power for power in range(8) if finest <= 2**power <= coarsest]
