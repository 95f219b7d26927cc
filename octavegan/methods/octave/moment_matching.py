"""Pulls the mean and covariance of the fakes' frozen tokens toward those of the reals.

D judges one image at a time, so it is slow to miss what is never drawn. These statistics belong
to the whole set, and they teach from the first step, before D has learnt anything.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from octavegan.utils.ops import at_least_fp32

EMA_DECAY = 0.9  # one batch's gap is mostly noise, so the direction is taken from about ten
COVARIANCE_WEIGHT = 4.0


class MomentMatchingLoss(nn.Module):
    mean_gap: Tensor
    product_gap: Tensor

    def __init__(self, taps: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean_gap", torch.zeros(taps, channels))
        self.register_buffer("product_gap", torch.zeros(taps, channels * channels))

    def forward(self, tokens: Sequence[tuple[Tensor, Tensor]], fraction: float) -> Tensor:
        """A loss whose gradient is that of the running gaps' root mean squares.

        `tokens` are the reals' and the fakes' of each tap, from `standardize`. They are that
        `fraction` of the batch.
        """
        means = torch.stack([at_least_fp32(fake).mean((0, 1)) for _, fake in tokens])
        products = torch.stack([_product_gap(real, fake) for real, fake in tokens])
        decay = EMA_DECAY**fraction
        of_means = _project_on_running_gap(self.mean_gap, means, decay)
        return of_means + COVARIANCE_WEIGHT * _project_on_running_gap(
            self.product_gap, products, decay
        )


def standardize(real: Tensor, fake: Tensor) -> tuple[Tensor, Tensor]:
    """One tap's tokens [N, C, rows, columns] as [N, positions, C], in units of the reals'."""
    real, fake = (tokens.movedim(1, 3).flatten(1, 2) for tokens in (real, fake))
    if real.dtype == torch.float16:  # whose range a sum of squares over the batch would exceed
        real, fake = real.float(), fake.float()
    centre = real.mean((0, 1))
    real, fake = real - centre, fake - centre
    variance = at_least_fp32(real).square().sum((0, 1)) / (real[..., 0].numel() - 1)
    scale = (variance + 1e-8).rsqrt().to(real.dtype)
    return real * scale, fake * scale


def _product_gap(real: Tensor, fake: Tensor) -> Tensor:
    real, fake = real.flatten(0, 1), fake.flatten(0, 1)
    return (at_least_fp32(fake.T @ fake) - at_least_fp32(real.T @ real)).flatten() / len(real)


def _project_on_running_gap(running: Tensor, gap: Tensor, decay: float) -> Tensor:
    running.lerp_(gap.detach(), 1 - decay)
    return (F.normalize(running, dim=1) * gap).sum(1).mean() / gap.shape[1] ** 0.5
