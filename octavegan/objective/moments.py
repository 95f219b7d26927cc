"""Pulls the mean and covariance of the fakes' frozen tokens toward those of the reals.

A critic judges one picture at a time, so it is slow to miss what is never drawn. These statistics
belong to the whole set, and they teach from the first step, before any critic has learnt.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from octavegan.ops import at_least_fp32

MEMORY = 0.9  # one batch's gap is mostly noise, so the direction is taken from about ten
COVARIANCE_WEIGHT = 4.0


class MomentGaps(nn.Module):
    mean_gap: Tensor
    product_gap: Tensor

    def __init__(self, taps: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean_gap", torch.zeros(taps, channels))
        self.register_buffer("product_gap", torch.zeros(taps, channels * channels))

    def forward(self, reals: Sequence[Tensor], fakes: Sequence[Tensor]) -> Tensor:
        """A loss whose gradient is that of the running gaps' root mean squares.

        Each tap's tokens are [N, C, rows, columns]. They are standardised by the reals'.
        """
        real, fake = (
            torch.stack([t.movedim(1, 3).flatten(0, 2) for t in ts]) for ts in (reals, fakes)
        )
        variance, centre = torch.var_mean(at_least_fp32(real), 1, keepdim=True)  # [taps, 1, C]
        scale = (variance + 1e-8).rsqrt()
        real, fake = (((x - centre) * scale).to(x.dtype) for x in (real, fake))
        mean = at_least_fp32(fake).mean(1)
        products = (_products(fake) - _products(real)) / real.shape[1]
        return _along(self.mean_gap, mean) + COVARIANCE_WEIGHT * _along(self.product_gap, products)


def _products(tokens: Tensor) -> Tensor:
    return at_least_fp32(tokens.mT @ tokens).flatten(1)


def _along(running: Tensor, gap: Tensor) -> Tensor:
    running.lerp_(gap.detach(), 1 - MEMORY)
    return (F.normalize(running, dim=1) * gap).sum(1).mean() / gap.shape[1] ** 0.5
