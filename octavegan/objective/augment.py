"""Differentiable augmentation (Zhao et al., 2020), and mirroring. Coins are U(0, 1) draws."""

from collections.abc import Collection
from typing import Literal

import torch
from torch import Tensor

from octavegan.ops import channels_last

Augmentation = Literal["colour", "shift", "jitter", "cutout"]
COINS = 7  # per image


def mirrored(pixels: Tensor, coins: Tensor) -> Tensor:
    """Half of the uint8 pictures [N, H, W, C], left to right."""
    return torch.where(coins[:, None, None, None] < 0.5, pixels.flip(2), pixels)


def augmented(images: Tensor, coins: Tensor, kinds: Collection[Augmentation]) -> Tensor:
    """`images` [N, C, H, W], each by its own `coins` [N, 7]."""
    if "colour" in kinds:
        brightness, saturation, contrast = coins[:, :3, None, None, None].unbind(1)
        colours = images[:, :3] + (brightness - 0.5)
        colours = torch.lerp(colours.mean(1, keepdim=True), colours, 2 * saturation)
        colours = torch.lerp(colours.mean((1, 2, 3), keepdim=True), colours, contrast + 0.5)
        images = torch.cat([colours, images[:, 3:]], 1) if images.shape[1] > 3 else colours
    height, width = images.shape[2:]
    for kind, shifter in (("shift", _shifter), ("jitter", _jitterer)):
        if kind in kinds:
            # Products with matrices of 0 and 1, whose gradient needs no scatter.
            down, across = shifter(height, coins[:, 3]), shifter(width, coins[:, 4])
            images = down[:, None] @ images @ across[:, None].mT
    if "cutout" in kinds:
        hidden = _span(height, coins[:, 5])[:, :, None] & _span(width, coins[:, 6])[:, None]
        images = images * ~hidden[:, None]
    return channels_last(images)


def _shifter(side: int, coins: Tensor) -> Tensor:
    """[N, side, side], which moves one axis by up to an eighth and fills with zeros."""
    pixels = torch.arange(side, device=coins.device)
    return (_sources(pixels, side // 8, coins) == pixels).to(coins.dtype)


def _jitterer(side: int, coins: Tensor) -> Tensor:
    """The same by up to a sixteenth, with the edge repeated, which leaves tokens much the same."""
    pixels = torch.arange(side, device=coins.device)
    return (_sources(pixels, side // 16, coins).clamp(0, side - 1) == pixels).to(coins.dtype)


def _sources(pixels: Tensor, reach: int, coins: Tensor) -> Tensor:
    """[N, side, 1]: where each pixel is taken from."""
    return pixels[:, None] - ((coins * (2 * reach + 1)).floor() - reach)[:, None, None]


def _span(side: int, coins: Tensor) -> Tensor:
    """[N, side]: half of an axis, centred anywhere."""
    offsets = torch.arange(side, device=coins.device) - (coins * side).floor()[:, None] + side // 4
    return (offsets >= 0) & (offsets < side // 2)
