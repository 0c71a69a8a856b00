"""A fixed scale and shift for each channel of a head's input."""

import torch
from torch import Tensor, nn

Moments = tuple[Tensor, Tensor]
"""Each channel's mean and spread."""


def moments(maps: list[Tensor]) -> Moments:
    cells = torch.cat([level[0].flatten(1) for level in maps], dim=1)
    spread, mean = torch.std_mean(cells, dim=1, correction=0)
    # A floor, so that a channel that is nearly silent is not blown up.
    return mean, spread + 0.2 * spread.mean() + 1e-6


class Scaling(nn.Module):
    """The identity, until training sets it.

    A maximum over views lifts every channel's mean, and ImageNet stages differ widely in size.
    Either leaves a head badly conditioned, which a short training does not overcome.
    """

    gain: Tensor
    shift: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("gain", torch.ones(channels))
        self.register_buffer("shift", torch.zeros(channels))

    def forward(self, level: Tensor) -> Tensor:
        return torch.addcmul(self.shift[:, None, None], level, self.gain[:, None, None])

    def adapt(self, actual: Moments, expected: Moments | None) -> None:
        """Make inputs like `actual` come out as ones like `expected` do now, or else standard."""
        (mean, spread), (wanted_mean, wanted_spread) = actual, expected or (0, 1)
        gain = self.gain * wanted_spread / spread
        self.shift += self.gain * wanted_mean - gain * mean
        self.gain.copy_(gain)
