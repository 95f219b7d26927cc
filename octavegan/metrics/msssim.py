"""Multi-scale structural similarity (Wang et al., 2003), as Progressive GAN measured variety."""

import torch
import torch.nn.functional as F
from torch import Tensor

from octavegan.utils.ops import downsample2x

PAIRS, MIN_SIDE = 10_000, 16
EXPONENTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
C1, C2 = 2.55**2, 7.65**2


def msssim(a: Tensor, b: Tensor) -> Tensor:
    """Of each pair of images [N, C, H, W] with values from 0 to 255: [N]."""
    product = a.new_ones(len(a))
    for scale, exponent in enumerate(EXPONENTS):
        if scale:
            a, b = downsample2x(a), downsample2x(b)
        means = _window_means(torch.cat([a, b, a * a + b * b, a * b], 1))
        mean_a, mean_b, squares, cross = means.chunk(4, 1)
        both, each = 2 * mean_a * mean_b, mean_a.square() + mean_b.square()
        term = (2 * cross - both + C2) / (squares - each + C2)
        if scale == len(EXPONENTS) - 1:
            term = term * (both + C1) / (each + C1)
        product = product * term.mean((1, 2, 3)).clamp(min=0) ** exponent
    return product


def _window_means(x: Tensor) -> Tensor:
    """Under a Gaussian window of 11 pixels, which shrinks to fit a smaller image."""
    side, channels = min(11, *x.shape[2:]), x.shape[1]
    offsets = torch.arange(side, dtype=x.dtype, device=x.device) - (side - 1) / 2
    taps = (-offsets.square() / (2 * (1.5 * side / 11) ** 2)).softmax(0)
    x = F.conv2d(x, taps.expand(channels, 1, 1, side), groups=channels)
    return F.conv2d(x, taps[:, None].expand(channels, 1, side, 1), groups=channels)
