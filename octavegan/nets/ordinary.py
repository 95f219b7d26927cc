"""PyTorch's own layers, computing in their input's type while their weights stay fp32."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from octavegan.nets.layers import fold_2x2


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.to(x.dtype), self.bias.to(x.dtype))


class Conv(nn.Conv2d):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        side: int,
        *,
        stride: int = 1,
        groups: int = 1,
        padded: bool = True,
        bias: bool = True,
    ) -> None:
        padding = side // 2 if padded else 0
        super().__init__(inputs, outputs, side, stride, padding, groups=groups, bias=bias)

    def bias_for(self, x: Tensor) -> Tensor | None:
        return None if self.bias is None else self.bias.to(x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        return self._conv_forward(x, self.weight.to(x.dtype), self.bias_for(x))


class UpConv(Conv):
    """Nearest ×2 then a 3×3 convolution, as one transposed convolution with 4/9 of the work."""

    def forward(self, x: Tensor) -> Tensor:
        kernel = fold_2x2(self.weight.flip(2, 3).transpose(0, 1))
        return F.conv_transpose2d(x, kernel.to(x.dtype), self.bias_for(x), 2, 1)


class DownConv(Conv):
    """A 3×3 convolution then 2×2 average pooling, as one strided convolution, likewise."""

    def forward(self, x: Tensor) -> Tensor:
        kernel = fold_2x2(self.weight) / 4
        return F.conv2d(x, kernel.to(x.dtype), self.bias_for(x), 2, 1)


class BatchNorm(nn.BatchNorm2d):
    def forward(self, x: Tensor) -> Tensor:
        # On a Mac's GPU, its gradients are wrong for channels-last tensors.
        return super().forward(x.contiguous() if x.is_mps else x)


def dropout(x: Tensor, coins: Tensor | None) -> Tensor:
    """Drops half of `x`, by U(0, 1) draws that broadcast to it. Without them, it drops nothing."""
    return x if coins is None else x * (2 * (coins >= 0.5)).to(x.dtype)


@torch.no_grad()
def settle(net: nn.Module, run_batch: Callable[[int], object], batches: int) -> None:
    """Sets the statistics of `net`'s batch norms to their means over some batches.

    Those of training would suit neither averaged weights nor a short run.
    """
    for module in net.train().modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.reset_running_stats()
            module.momentum = None
    for index in range(batches if list(net.buffers()) else 0):
        run_batch(index)
    net.eval()
