"""The older layers that Progressive GAN's ablation starts from."""

import torch
from torch import Tensor, nn

from octavegan.utils.ops import at_least_fp32

KERNELS, KERNEL_LENGTH = 100, 5


class LayerNorm(nn.Module):
    """Over all of an image's values, with one gain. It holds the bias of the layer before it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain, self.bias = nn.Parameter(torch.ones(())), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        axes = tuple(range(1, x.ndim))
        centred = (wide := at_least_fp32(x)) - wide.mean(axes, keepdim=True)
        scale = self.gain * (centred.square().mean(axes, keepdim=True) + 1e-4).rsqrt()
        bias = self.bias[:, None, None] if x.ndim == 4 else self.bias
        return (centred * scale + bias).to(x.dtype)


class MinibatchDiscrimination(nn.Module):
    """Appends how close each image's features lie to its batch's (Salimans et al., 2016)."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.directions = nn.Parameter(0.05 * torch.randn(features, KERNELS, KERNEL_LENGTH))
        self.log_scale = nn.Parameter(torch.zeros(KERNELS, KERNEL_LENGTH))
        self.bias = nn.Parameter(torch.zeros(KERNELS))

    def forward(self, features: Tensor, splits: int) -> Tensor:
        """`features` [N, F] joins `splits` batches, which do not see each other."""
        points = self._projected(features).unflatten(0, (splits, -1))  # [parts, B, kernels, length]
        gaps = points[:, :, None] - points[:, None]
        # As `abs`, whose sign the gradient penalty would differentiate for nothing.
        distances = (gaps * gaps.detach().sign()).sum(4)  # [parts, B, B, kernels]
        closeness = (-distances).exp().sum(2) - 1  # less each image's term for itself
        return torch.cat([features, closeness.flatten(0, 1) + self.bias], 1)

    @torch.no_grad()
    def initialise(self, features: Tensor) -> None:
        """Puts neighbours 2 apart on average in each kernel, and then centres the outputs."""
        for kernel, points in enumerate(self._projected(features).unbind(1)):
            distances = torch.cdist(points, points, p=1).fill_diagonal_(torch.inf)
            if 0 < (spacing := distances.amin(1).mean()) < torch.inf:  # not if all are alike
                self.log_scale[kernel] += (2 / spacing).log()
                self.bias[kernel] = -(-2 / spacing * distances).exp().sum(1).mean()

    def _projected(self, features: Tensor) -> Tensor:
        scales = self.log_scale.exp() * self.directions.square().sum(0).rsqrt()
        return (features @ (self.directions * scales).flatten(1)).unflatten(1, (KERNELS, -1))
