"""PyTorch's own layers, computing in their input's type while their weights stay fp32."""

import torch.nn.functional as F
from torch import Tensor, nn

from octavegan.layers.functional import cast_like, conv2d_downsample, upsample_conv2d


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.to(x.dtype), self.bias.to(x.dtype))


class Conv2d(nn.Conv2d):
    def __init__(
        self,
        in_ch: int,
        out_ch: int,
        kernel: int,
        *,
        stride: int = 1,
        groups: int = 1,
        padded: bool = True,
        bias: bool = True,
    ) -> None:
        padding = kernel // 2 if padded else 0
        super().__init__(in_ch, out_ch, kernel, stride, padding, groups=groups, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return self._conv_forward(x, self.weight.to(x.dtype), cast_like(self.bias, x))


class UpConv2d(Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return upsample_conv2d(x, self.weight.flip(2, 3).transpose(0, 1), self.bias)


class DownConv2d(Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return conv2d_downsample(x, self.weight, self.bias)


class BatchNorm2d(nn.BatchNorm2d):
    def forward(self, x: Tensor) -> Tensor:
        # On a Mac's GPU, its gradients are wrong for channels-last tensors.
        return super().forward(x.contiguous() if x.is_mps else x)


def dropout(x: Tensor, uniforms: Tensor | None) -> Tensor:
    """Drops half of `x`, by U(0, 1) draws that broadcast to it. Without them, it drops nothing."""
    return x if uniforms is None else x * (2 * (uniforms >= 0.5)).to(x.dtype)
