"""A convolution that is quick to differentiate twice, as a gradient penalty does.

It does the job of StyleGAN2-ADA's module of this name, by other means, for any discriminator.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class FastDoubleBackward(TorchFunctionMode):
    """Reroutes conv2d through `_Convolution`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_conv2d if func is torch.conv2d else func)(*args, **(kwargs or {}))


def _conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    if isinstance(padding, str) or not input.requires_grad:
        return F.conv2d(input, weight, bias, stride, padding, dilation, groups)
    pairs = [(v, v) if isinstance(v, int) else tuple(v) for v in (stride, padding, dilation)]
    return _Convolution.apply(input, weight, bias, *pairs, groups)


class _Convolution(torch.autograd.Function):
    """A convolution whose input gradient is an ordinary transposed convolution.

    PyTorch's own second derivative convolves with kernels as large as the image, which is
    very slow at high resolution. Here every pass stays on the usual first-order kernels.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.geometry = geometry
        return F.conv2d(x, weight, bias, *geometry)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad,), (x, weight) = grads, ctx.saved_tensors
        stride, padding, dilation, groups = ctx.geometry
        if torch.is_grad_enabled():
            # This is the pass in `gradient_norms`, which has no use for the weights' gradients.
            unreached = [
                (side + 2 * pad - gap * (kernel - 1) - 1) % step
                for side, kernel, step, pad, gap in zip(
                    x.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True
                )
            ]
            by_input = F.conv_transpose2d(
                grad, weight, None, stride, padding, unreached, groups, dilation
            )
            return by_input, None, None, None, None, None, None
        wanted = ctx.needs_input_grad[:3]
        found = torch.ops.aten.convolution_backward(
            grad, x, weight, [len(weight)], stride, padding, dilation, False, [0, 0], groups, wanted
        )
        return *(g if w else None for g, w in zip(found, wanted, strict=True)), *[None] * 4
