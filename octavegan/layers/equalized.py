"""Layers with an equalised learning rate (Karras et al., 2018).

Weights are stored as fp32 N(0, 1) and scaled on use. Each layer computes in its input's type.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from octavegan.layers.functional import HE_GAIN, cast_like, conv2d_downsample, upsample_conv2d
from octavegan.utils.ops import one_hot


class EqualLayer(nn.Module):
    def __init__(self, shape: tuple[int, ...], gain: float, fan_in: int, biases: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(shape))
        self.bias = nn.Parameter(torch.zeros(biases)) if biases else None
        self.scale = gain / math.sqrt(fan_in)

    @torch.no_grad()
    def unequalize(self) -> None:
        """Moves the scale into the stored weights, where an ordinary layer has it."""
        for parameter in self.parameters():
            parameter.mul_(self.scale)  # biases are still zero
        self.scale = 1.0

    def operands(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        return (self.weight * self.scale).to(x.dtype), cast_like(self.bias, x)


class EqualLinear(EqualLayer):
    def __init__(self, in_ch: int, out_ch: int, gain: float = HE_GAIN, bias: bool = True) -> None:
        super().__init__((out_ch, in_ch), gain, in_ch, out_ch if bias else 0)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, *self.operands(x))


class EqualConv2d(EqualLayer):
    def __init__(
        self, in_ch: int, out_ch: int, kernel: int = 3, gain: float = HE_GAIN, bias: bool = True
    ) -> None:
        super().__init__((out_ch, in_ch, kernel, kernel), gain, in_ch * kernel**2, out_ch * bias)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, *self.operands(x), padding=self.weight.shape[-1] // 2)


class EqualUpConv2d(EqualLayer):
    def __init__(self, in_ch: int, out_ch: int, gain: float = HE_GAIN, bias: bool = True) -> None:
        super().__init__((in_ch, out_ch, 3, 3), gain, fan_in=9 * in_ch, biases=out_ch * bias)

    def forward(self, x: Tensor) -> Tensor:
        return upsample_conv2d(x, self.weight * self.scale, self.bias)


class EqualDownConv2d(EqualConv2d):
    def forward(self, x: Tensor) -> Tensor:
        return conv2d_downsample(x, self.weight * self.scale, self.bias)


class ClassEmbedding(nn.Module):
    """One learnt vector per class. A product picks it, so that its gradient needs no scatter."""

    def __init__(self, classes: int, length: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(classes, length))

    def forward(self, labels: Tensor) -> Tensor:
        return one_hot(labels, len(self.weight)).to(self.weight.dtype) @ self.weight


class MinibatchStdConv2d(EqualConv2d):
    """A 3×3 convolution over `x` and one more channel that is constant within each image.

    That channel is convolved apart, because fast kernels want a multiple of 8 inputs.
    """

    def __init__(self, in_ch: int, out_ch: int, bias: bool = True) -> None:
        super().__init__(in_ch, out_ch, bias=bias)
        self.scalar_weight = nn.Parameter(torch.randn(out_ch, 1, 3, 3))
        self.scale = HE_GAIN / math.sqrt((in_ch + 1) * 9)

    def forward(self, x: Tensor, scalar: Tensor) -> Tensor:  # type: ignore[override]
        ones = self.scalar_weight.new_ones(1, 1, *x.shape[2:])
        response = F.conv2d(ones, self.scalar_weight * self.scale, padding=1)  # [1, C, H, W]
        return super().forward(x) + scalar[:, None, None, None] * response.to(x.dtype)
