"""Gaussian and Laplacian pyramids, in three kinds. Images are [N, C, H, W].

A ladder is a list of sizes, and every list here runs from the coarsest to the finest.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from octavegan.config import Size
from octavegan.utils.ops import downsample2x, upsample2x

Resize = Callable[[Tensor, Size], Tensor]


def size_of(images: Tensor) -> Size:
    return Size(images.shape[-1], images.shape[-2])


def halvings(size: Size, least: int) -> list[Size]:
    """The ladder that halves `size`, rounding up, while a side of `least` remains."""
    sizes = [size]
    while min(half := Size(*((side + 1) // 2 for side in sizes[0]))) >= least:
        sizes.insert(0, half)
    return sizes


class Pyramid(NamedTuple):
    down: Resize
    up: Resize

    def gaussian(self, images: Tensor, ladder: Sequence[Size]) -> list[Tensor]:
        """`images`, which have the ladder's last size, at each of its sizes."""
        levels = [images]
        for size in reversed(ladder[:-1]):
            levels.insert(0, self.down(levels[0], size))
        return levels

    def laplacian(self, images: Tensor, ladder: Sequence[Size]) -> list[Tensor]:
        """The coarsest images, then what each size adds to the one before."""
        levels = self.gaussian(images, ladder)
        residuals = [fine - self.up(coarse, size_of(fine)) for coarse, fine in pairwise(levels)]
        return [levels[0], *residuals]

    def reconstruct(self, laplacian: Sequence[Tensor]) -> Tensor:
        images, *residuals = laplacian
        for residual in residuals:
            images = self.up(images, size_of(residual)) + residual
        return images


def area_weights(inputs: int, outputs: int, like: Tensor) -> Tensor:
    """The share that each input pixel has in each output pixel, along one axis: [out, in].

    PyTorch's own "area" mode counts a pixel that is cut by a boundary whole, on both sides.
    """
    # In units of 1/outputs of an input pixel, where every boundary is a whole number.
    starts = torch.arange(inputs, device=like.device) * outputs
    windows = torch.arange(outputs, device=like.device)[:, None] * inputs
    overlap = torch.minimum(starts + outputs, windows + inputs) - torch.maximum(starts, windows)
    return overlap.clamp(min=0).to(like.dtype) / inputs


def _area(images: Tensor, size: Size) -> Tensor:
    width, height = size_of(images)
    if (width, height) == size:
        return images
    if (width, height) == (2 * size.width, 2 * size.height):
        return downsample2x(images)
    across = images @ area_weights(width, size.width, images).T
    return area_weights(height, size.height, images) @ across


def _bilinear(images: Tensor, size: Size) -> Tensor:
    return F.interpolate(images, (size.height, size.width), mode="bilinear", align_corners=True)


@lru_cache(maxsize=32)
def _blur_weights(side: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The binomial filter along one axis, reflected at its ends, as a matrix [side, side].

    Two such products are quicker than a convolution over so few channels.
    """
    padded = F.pad(torch.eye(side, dtype=dtype, device=device), (2, 2), "reflect")
    return (padded.unfold(1, 5, 1) @ padded.new_tensor([1, 4, 6, 4, 1]) / 16).T


def _blur_down(images: Tensor, size: Size) -> Tensor:
    across, down = (
        _blur_weights(side, images.dtype, images.device)[::2] for side in size_of(images)
    )
    return _sized(down @ (images @ across.T), size)


def _blur_up(images: Tensor, size: Size) -> Tensor:
    """As if the pixels stood at the even places among zeros."""
    across, down = (2 * _blur_weights(side, images.dtype, images.device)[:, ::2] for side in size)
    return down @ images @ across.T


def _sized(images: Tensor, size: Size) -> Tensor:
    if size_of(images) != size:
        raise ValueError(f"This kind of pyramid goes by factors of two, and cannot reach {size}.")
    return images


GAUSSIAN = Pyramid(_blur_down, _blur_up)
"""Burt and Adelson's 5×5 binomial filter. An odd side halves upwards."""

SIMPLE = Pyramid(
    lambda images, size: _sized(downsample2x(images), size),
    lambda images, size: _sized(upsample2x(images), size),
)
"""2×2 block means, and replication."""

TRAINING = Pyramid(_area, _bilinear)
"""LAPGAN's: area averages, and bilinear enlargement. It joins any two sizes."""
