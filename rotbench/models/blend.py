"""How a tuned head pools: a learned mix, for each channel, of three maps.

The plain maximum over the views wrecks a pretrained head, which needs one view's own features to
place boxes. What it lacks is the classes, and it knows those best from upright views.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

# Of the view's own map, the mean that favours upright views, and the maximum.
PRETRAINED_SHARES = (1.0, 0.3, 0.0)
NEW_HEAD_SHARES = (1.0, 0.5, 0.5)
MAXIMUM_SHARES = (0.0, 0.0, 1.0)


class Blend(nn.Module):
    uprightness: Tensor
    """A linear score of a view's mean last map. A view weighs the exponential of its score."""

    def __init__(self, channels: Sequence[int], shares: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("uprightness", torch.zeros(channels[-1]))
        start = torch.tensor(shares).view(-1, 1, 1, 1)
        self.shares = nn.ParameterList(start.repeat(1, count, 1, 1) for count in channels)

    def uprightness_of(self, maps: Sequence[Tensor]) -> Tensor:
        return (maps[-1].detach().mean(dim=(0, 2, 3)) * self.uprightness).sum()

    def forward(self, parts: Sequence[Tensor]) -> list[Tensor]:
        """From each level's three maps, as (3, C, H, W), to the head's input, as (1, C, H, W)."""
        return [
            torch.addcmul(level[:1] * shares[0], level[1:2], shares[1]).addcmul_(
                level[2:], shares[2]
            )
            for level, shares in zip(parts, self.shares, strict=True)
        ]
