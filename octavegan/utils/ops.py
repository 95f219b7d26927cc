"""Small tensor functions that several layers of the package share. Images are [N, C, H, W]."""

import torch
import torch.nn.functional as F
from torch import Tensor


def at_least_fp32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def upsample2x(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2, mode="nearest")


def downsample2x(x: Tensor) -> Tensor:
    # On a Mac's GPU, pooling has wrong gradients for channels-last tensors.
    return F.avg_pool2d(x.contiguous() if x.is_mps else x, 2)


def blend(old: Tensor, new: Tensor, alpha: Tensor | float) -> Tensor:
    return torch.lerp(old, new, alpha.to(new.dtype) if isinstance(alpha, Tensor) else alpha)


def from_pixels(pixels: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """uint8 [N, H, W, C] to [N, C, H, W] in [−1, 1], in at least fp32 and still channels-last.

    With transparency, the colours become those seen on white. Nets then need not learn colours
    that nobody sees, and the first three channels are always an ordinary picture.
    """
    images = pixels.permute(0, 3, 1, 2).to(torch.promote_types(dtype, torch.float32)) / 127.5 - 1
    if images.shape[1] < 4:
        return images
    colours, alpha = images.split([3, 1], 1)
    return torch.cat([1 + (colours - 1) * (alpha + 1) / 2, alpha], 1)


def to_pixels(images: Tensor) -> Tensor:
    """The way back, to uint8 [N, H, W, C]."""
    if images.shape[1] == 4:
        colours, alpha = images.split([3, 1], 1)
        opacity = ((alpha + 1) / 2).clamp(1 / 255, 1.0)
        images = torch.cat([1 + (colours - 1) / opacity, alpha], 1)
    return ((images + 1) * 127.5).round().clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1)


def one_hot(labels: Tensor, classes: int) -> Tensor:
    # F.one_hot checks the labels' values, which a trace does not have.
    return labels[:, None] == torch.arange(classes, device=labels.device)


def with_label(x: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Appends the one-hot label to vectors [N, D], if there are classes."""
    return torch.cat([x, one_hot(labels, classes).to(x.dtype)], 1) if classes else x
