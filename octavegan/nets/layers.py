"""Layers with an equalised learning rate, and PGGAN's two normalisations.

Weights are stored as fp32 N(0, 1) and scaled on use. Each layer computes in its input's type.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from octavegan.ops import at_least_fp32, one_hot

HE_GAIN = math.sqrt(2)

Gains = Callable[[int], Tensor]
"""Given a layer's number of input channels C, a factor for each image and channel, [N, C]."""


def leaky(x: Tensor) -> Tensor:
    """In place, unless `x` is a view, whose gradient would then need copies."""
    return F.leaky_relu(x, 0.2, inplace=not x._is_view())


def pixel_norm(x: Tensor) -> Tensor:
    """Gives each pixel's vector of channels a mean square of 1."""
    wide = torch.promote_types(x.dtype, torch.float32)
    mean_square = torch.linalg.vector_norm(x, dim=1, keepdim=True, dtype=wide).square() / x.shape[1]
    return x * (mean_square + 1e-8).rsqrt().to(x.dtype)


def group_stddev(x: Tensor, group: int, parts: int = 1) -> Tensor:
    """The spread within strided groups of images, [N].

    `x` joins `parts` batches, such as reals and fakes; no group crosses from one to the next.
    """
    groups = at_least_fp32(x).unflatten(0, (parts, group, -1))  # [parts, group, M, C, H, W]
    variance = (groups - groups.mean(1, keepdim=True)).square().mean(1)
    spread = (variance + 1e-8).sqrt().mean((2, 3, 4))  # [parts, M]
    return spread.repeat(1, group).flatten().to(x.dtype)


def fold_2x2(kernel: Tensor) -> Tensor:
    """The footprint of a 2×2 block of pixels under `kernel`: the sum of four shifted copies."""
    kernel = F.pad(kernel, (0, 0, 1, 0)) + F.pad(kernel, (0, 0, 0, 1))
    return F.pad(kernel, (1, 0)) + F.pad(kernel, (0, 1))


class Equalised(nn.Module):
    def __init__(self, shape: tuple[int, ...], gain: float, fan_in: int, biases: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(shape))
        self.bias = nn.Parameter(torch.zeros(biases)) if biases else None
        self.scale = gain / math.sqrt(fan_in)

    @torch.no_grad()
    def unequalise(self) -> None:
        """Moves the scale into the stored weights, where an ordinary layer has it."""
        for parameter in self.parameters():
            parameter.mul_(self.scale)  # biases are still zero
        self.scale = 1.0

    def kernel(self) -> Tensor:
        return self.weight * self.scale

    def operands(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.kernel().to(x.dtype), None if self.bias is None else self.bias.to(x.dtype)


class Dense(Equalised):
    def __init__(self, inputs: int, outputs: int, gain: float = HE_GAIN, bias: bool = True) -> None:
        super().__init__((outputs, inputs), gain, inputs, outputs if bias else 0)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, *self.operands(x))


class Conv(Equalised):
    def __init__(
        self, inputs: int, outputs: int, side: int = 3, gain: float = HE_GAIN, bias: bool = True
    ) -> None:
        super().__init__((outputs, inputs, side, side), gain, inputs * side**2, outputs * bias)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, *self.operands(x), padding=self.weight.shape[-1] // 2)


class UpConv(Equalised):
    """Nearest ×2 then a 3×3 convolution, as one transposed convolution with 4/9 of the work.

    The weight is stored the way that operation reads it: [inputs, outputs, 3, 3], flipped.
    """

    def __init__(self, inputs: int, outputs: int, gain: float = HE_GAIN, bias: bool = True) -> None:
        super().__init__((inputs, outputs, 3, 3), gain, fan_in=9 * inputs, biases=outputs * bias)

    def kernel(self) -> Tensor:
        return fold_2x2(super().kernel())

    def forward(self, x: Tensor) -> Tensor:
        return F.conv_transpose2d(x, *self.operands(x), stride=2, padding=1)


class DownConv(Conv):
    """A 3×3 convolution then 2×2 average pooling, as one strided convolution, likewise."""

    def kernel(self) -> Tensor:
        return fold_2x2(super().kernel()) / 4

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, *self.operands(x), stride=2, padding=1)


class ClassVectors(nn.Module):
    """One learnt vector per class. A product picks it, so that its gradient needs no scatter."""

    def __init__(self, classes: int, length: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(classes, length))

    def forward(self, labels: Tensor) -> Tensor:
        return one_hot(labels, len(self.weight)).to(self.weight.dtype) @ self.weight


class ConvWithScalar(Conv):
    """A 3×3 convolution over `x` and one more channel that is constant within each image.

    That channel is convolved apart, because fast kernels want a multiple of 8 inputs.
    """

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias=bias)
        self.scalar_weight = nn.Parameter(torch.randn(outputs, 1, 3, 3))
        self.scale = HE_GAIN / math.sqrt((inputs + 1) * 9)

    def forward(self, x: Tensor, scalar: Tensor) -> Tensor:  # type: ignore[override]
        ones = self.scalar_weight.new_ones(1, 1, *x.shape[2:])
        response = F.conv2d(ones, self.scalar_weight * self.scale, padding=1)  # [1, C, H, W]
        return super().forward(x) + scalar[:, None, None, None] * response.to(x.dtype)
