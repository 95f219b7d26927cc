"""DiffAugment (Zhao et al., 2020), and horizontal flips. `uniforms` are U(0, 1)."""

from collections.abc import Collection
from typing import Literal

import torch
from torch import Tensor

from octavegan.utils.ops import channels_last

Augmentation = Literal["colour", "shift", "jitter", "cutout"]
UNIFORMS_PER_IMAGE = 7


def random_hflip(pixels: Tensor, uniforms: Tensor) -> Tensor:
    """Half of the uint8 pictures [N, H, W, C], left to right."""
    return torch.where(uniforms[:, None, None, None] < 0.5, pixels.flip(2), pixels)


def diff_augment(images: Tensor, uniforms: Tensor, policy: Collection[str]) -> Tensor:
    """`images` [N, C, H, W], each by its own `uniforms` [N, 7]."""
    if "colour" in policy:
        brightness, saturation, contrast = uniforms[:, :3, None, None, None].unbind(1)
        colours = images[:, :3] + (brightness - 0.5)
        colours = torch.lerp(colours.mean(1, keepdim=True), colours, 2 * saturation)
        colours = torch.lerp(colours.mean((1, 2, 3), keepdim=True), colours, contrast + 0.5)
        images = torch.cat([colours, images[:, 3:]], 1) if images.shape[1] > 3 else colours
    height, width = images.shape[2:]
    for kind, matrices in (("shift", _translation), ("jitter", _jitter)):
        if kind in policy:
            # Products with matrices of 0 and 1, whose gradient needs no scatter.
            down, across = matrices(height, uniforms[:, 3]), matrices(width, uniforms[:, 4])
            images = down[:, None] @ images @ across[:, None].mT
    if "cutout" in policy:
        hidden = (
            _cutout_span(height, uniforms[:, 5])[:, :, None]
            & _cutout_span(width, uniforms[:, 6])[:, None]
        )
        images = images * ~hidden[:, None]
    return channels_last(images)


def _translation(side: int, uniforms: Tensor) -> Tensor:
    """[N, side, side], which moves one axis by up to an eighth and fills with zeros."""
    pixels = torch.arange(side, device=uniforms.device)
    return (_sources(pixels, side // 8, uniforms) == pixels).to(uniforms.dtype)


def _jitter(side: int, uniforms: Tensor) -> Tensor:
    """The same by up to a sixteenth, with the edge repeated, which leaves tokens much the same."""
    pixels = torch.arange(side, device=uniforms.device)
    return (_sources(pixels, side // 16, uniforms).clamp(0, side - 1) == pixels).to(uniforms.dtype)


def _sources(pixels: Tensor, reach: int, uniforms: Tensor) -> Tensor:
    """[N, side, 1]: where each pixel is taken from."""
    return pixels[:, None] - ((uniforms * (2 * reach + 1)).floor() - reach)[:, None, None]


def _cutout_span(side: int, uniforms: Tensor) -> Tensor:
    """[N, side]: half of an axis, centred anywhere."""
    offsets = (
        torch.arange(side, device=uniforms.device) - (uniforms * side).floor()[:, None] + side // 4
    )
    return (offsets >= 0) & (offsets < side // 2)
