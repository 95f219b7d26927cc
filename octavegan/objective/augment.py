"""Differentiable augmentation (Zhao et al., 2020), and mirroring. Coins are U(0, 1) draws."""

from collections.abc import Collection
from typing import Literal

import torch
from torch import Tensor

Augmentation = Literal["colour", "shift", "cutout"]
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
    if "shift" in kinds:
        # Products with matrices of 0 and 1, whose gradient needs no scatter.
        down, across = _shifter(height, coins[:, 3]), _shifter(width, coins[:, 4])
        images = down[:, None] @ images @ across[:, None].mT
    if "cutout" in kinds:
        hidden = _span(height, coins[:, 5])[:, :, None] & _span(width, coins[:, 6])[:, None]
        images = images * ~hidden[:, None]
    return images.contiguous(memory_format=torch.channels_last)


def _shifter(side: int, coins: Tensor) -> Tensor:
    """[N, side, side], which moves one axis by up to an eighth and fills with zeros."""
    reach, pixels = side // 8, torch.arange(side, device=coins.device)
    steps = (coins * (2 * reach + 1)).floor() - reach
    return (pixels[:, None] - pixels == steps[:, None, None]).to(coins.dtype)


def _span(side: int, coins: Tensor) -> Tensor:
    """[N, side]: half of an axis, centred anywhere."""
    offsets = torch.arange(side, device=coins.device) - (coins * side).floor()[:, None] + side // 4
    return (offsets >= 0) & (offsets < side // 2)
