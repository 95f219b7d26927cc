"""Activations, normalisations and resampling convolutions, in the type of their input."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from octavegan.utils.ops import at_least_fp32

HE_GAIN = math.sqrt(2)


def leaky_relu(x: Tensor) -> Tensor:
    """In place, unless `x` is a view, whose gradient would then need copies."""
    return F.leaky_relu(x, 0.2, inplace=not x._is_view())


def pixel_norm(x: Tensor) -> Tensor:
    """Gives each pixel's vector of channels a mean square of 1."""
    wide = torch.promote_types(x.dtype, torch.float32)
    mean_square = torch.linalg.vector_norm(x, dim=1, keepdim=True, dtype=wide).square() / x.shape[1]
    return x * (mean_square + 1e-8).rsqrt().to(x.dtype)


def minibatch_stddev(x: Tensor, group: int, splits: int = 1) -> Tensor:
    """The standard deviation within strided groups of images, [N].

    `x` joins `splits` batches, such as reals and fakes; no group crosses from one to the next.
    """
    groups = at_least_fp32(x).unflatten(0, (splits, group, -1))  # [splits, group, M, C, H, W]
    variance = (groups - groups.mean(1, keepdim=True)).square().mean(1)
    stddev = (variance + 1e-8).sqrt().mean((2, 3, 4))  # [splits, M]
    return stddev.repeat(1, group).flatten().to(x.dtype)


def _fold_2x2(kernel: Tensor) -> Tensor:
    """The footprint of a 2×2 block of pixels under `kernel`: the sum of four shifted copies."""
    kernel = F.pad(kernel, (0, 0, 1, 0)) + F.pad(kernel, (0, 0, 0, 1))
    return F.pad(kernel, (1, 0)) + F.pad(kernel, (0, 1))


def upsample_conv2d(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Nearest ×2 then a 3×3 convolution, as one transposed convolution with 4/9 of the work.

    `weight` is as that operation reads it: [inputs, outputs, 3, 3], flipped.
    """
    return F.conv_transpose2d(x, _fold_2x2(weight).to(x.dtype), cast_like(bias, x), 2, 1)


def conv2d_downsample(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A 3×3 convolution then 2×2 average pooling, as one strided convolution, likewise."""
    return F.conv2d(x, (_fold_2x2(weight) / 4).to(x.dtype), cast_like(bias, x), 2, 1)


def cast_like(bias: Tensor | None, x: Tensor) -> Tensor | None:
    return None if bias is None else bias.to(x.dtype)
