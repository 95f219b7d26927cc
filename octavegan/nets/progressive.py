"""The networks of Progressive GAN (Karras et al., 2018).

Level 0 is the 4×4 start and each level doubles it. The layers of every level exist from the
outset; `level` says how many of them to use, and `alpha` how far the newest has faded in. With
no `alpha` there is no fade.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from octavegan.config import Settings, Size
from octavegan.nets.ablated import KERNELS, LayerNorm, MinibatchDiscrimination
from octavegan.nets.layers import (
    HE_GAIN,
    Conv,
    ConvWithScalar,
    Dense,
    Equalised,
    Gains,
    UpConv,
    group_stddev,
    leaky,
    pixel_norm,
)
from octavegan.nets.ordinary import BatchNorm
from octavegan.ops import at_least_fp32, blend, double_size, halve_size, with_label

Alpha = Tensor | float | None


class Parts(Settings):
    """What the nets are made of. The defaults are the method's; the rest is for its ablation."""

    equalised: bool = True
    pixel_norm: bool = True
    normalise_latent: bool = True
    variation: Literal["stddev", "discrimination", "none"] = "stddev"
    batch_norm: bool = False  # in the generator, as are the next two
    relu: bool = False
    tanh: bool = False
    layer_norm: bool = False  # in the critic


class Growing(nn.Module):
    """One block and one RGB layer per level."""

    def __init__(self, blocks: list[nn.Module], rgb: list[Conv], parts: Parts) -> None:
        super().__init__()
        self.blocks, self.rgb, self.parts = nn.ModuleList(blocks), nn.ModuleList(rgb), parts
        for layer in self.modules():
            if isinstance(layer, Equalised) and not parts.equalised:
                layer.unequalise()

    def parameters_at(self, level: int, fades: bool = True) -> list[Tensor]:
        """Those that a pass at `level` uses."""
        lowest = level - 1 if fades and level else level
        used = [*self.blocks[: level + 1], *self.rgb[lowest : level + 1]]
        return [parameter for module in used for parameter in module.parameters()]


class Activation(nn.Module):
    """What follows each of the generator's layers."""

    def __init__(self, width: int, parts: Parts) -> None:
        super().__init__()
        self.norm, self.parts = BatchNorm(width) if parts.batch_norm else nn.Identity(), parts

    def forward(self, x: Tensor) -> Tensor:
        x = (torch.relu if self.parts.relu else leaky)(self.norm(x))
        return pixel_norm(x) if self.parts.pixel_norm else x


class GeneratorStart(nn.Module):
    def __init__(self, inputs: int, width: int, start: Size, parts: Parts) -> None:
        super().__init__()
        self.shape = (start.height, start.width, width)
        self.dense = Dense(inputs, math.prod(self.shape), gain=HE_GAIN / 4, bias=False)
        self.bias = None if parts.batch_norm else nn.Parameter(torch.zeros(width))
        self.conv = Conv(width, width, bias=not parts.batch_norm)
        self.after_dense, self.after_conv = Activation(width, parts), Activation(width, parts)

    def forward(self, latent: Tensor) -> Tensor:
        x = self.dense(latent).unflatten(1, self.shape)
        x = x if self.bias is None else x + self.bias.to(latent.dtype)
        return self.after_conv(self.conv(self.after_dense(x.permute(0, 3, 1, 2))))


class GeneratorBlock(nn.Module):
    def __init__(self, inputs: int, width: int, parts: Parts) -> None:
        super().__init__()
        self.up = UpConv(inputs, width, bias=not parts.batch_norm)
        self.conv = Conv(width, width, bias=not parts.batch_norm)
        self.after_up, self.after_conv = Activation(width, parts), Activation(width, parts)

    def forward(self, x: Tensor) -> Tensor:
        return self.after_conv(self.conv(self.after_up(self.up(x))))


class Generator(Growing):
    def __init__(
        self,
        latent: int,
        widths: Sequence[int],
        start: Size,
        channels: int,
        classes: int,
        parts: Parts,
    ) -> None:
        first = GeneratorStart(latent + classes, widths[0], start, parts)
        blocks = [GeneratorBlock(*pair, parts) for pair in pairwise(widths)]
        rgb = [Conv(width, channels, side=1, gain=1) for width in widths]
        super().__init__([first, *blocks], rgb, parts)
        self.classes = classes

    def forward(
        self, z: Tensor, labels: Tensor, level: int, alpha: Alpha, dtype: torch.dtype
    ) -> Tensor:
        return self.grow(self.start(z, labels, dtype), level, alpha)

    def start(self, z: Tensor, labels: Tensor, dtype: torch.dtype) -> Tensor:
        z = with_label(z, labels, self.classes)
        return self.blocks[0]((pixel_norm(z) if self.parts.normalise_latent else z).to(dtype))

    def grow(self, x: Tensor, level: int, alpha: Alpha) -> Tensor:
        for block in self.blocks[1:level]:
            x = block(x)
        images = at_least_fp32(self.rgb[level](self.blocks[level](x) if level else x))
        if level and alpha is not None:
            images = blend(double_size(at_least_fp32(self.rgb[level - 1](x))), images, alpha)
        return images.tanh() if self.parts.tanh else images


def _scaled(x: Tensor, gains: Gains | None) -> Tensor:
    return x if gains is None else x * gains(x.shape[1]).to(x.dtype)[:, :, None, None]


def _norm(width: int, parts: Parts) -> nn.Module:
    return LayerNorm(width) if parts.layer_norm else nn.Identity()


class DiscriminatorEnd(nn.Module):
    def __init__(self, width: int, features: int, outputs: int, start: Size, parts: Parts) -> None:
        super().__init__()
        spreads, compares = (parts.variation == kind for kind in ("stddev", "discrimination"))
        self.conv = (ConvWithScalar if spreads else Conv)(width, width, bias=not parts.layer_norm)
        self.dense = Dense(width * math.prod(start), features, bias=not parts.layer_norm)
        self.conv_norm, self.dense_norm = _norm(width, parts), _norm(features, parts)
        self.closeness = MinibatchDiscrimination(features) if compares else None
        self.out = Dense(features + (KERNELS if compares else 0), outputs, gain=1)
        self.gained_channels = (width + spreads) + width

    def forward(
        self, x: Tensor, group: int, batches: int, gains: Gains | None
    ) -> tuple[Tensor, Tensor]:
        if isinstance(self.conv, ConvWithScalar):
            spread = group_stddev(x, group, batches)
            if gains is not None:
                factors = gains(x.shape[1] + 1).to(x.dtype)
                x, spread = x * factors[:, :-1, None, None], spread * factors[:, -1]
            x = self.conv(x, spread)
        else:
            x = self.conv(_scaled(x, gains))
        x = _scaled(leaky(self.conv_norm(x)), gains).permute(0, 2, 3, 1).flatten(1)
        features = at_least_fp32(leaky(self.dense_norm(self.dense(x))))
        return self.out(self.closeness(features, batches) if self.closeness else features), features


class DiscriminatorBlock(nn.Module):
    def __init__(self, width: int, outputs: int, parts: Parts) -> None:
        super().__init__()
        self.first = Conv(width, width, bias=not parts.layer_norm)
        self.second = Conv(width, outputs, bias=not parts.layer_norm)
        self.first_norm, self.second_norm = _norm(width, parts), _norm(outputs, parts)
        self.gained_channels = 2 * width

    def forward(self, x: Tensor, gains: Gains | None) -> Tensor:
        x = leaky(self.first_norm(self.first(_scaled(x, gains))))
        return halve_size(leaky(self.second_norm(self.second(_scaled(x, gains)))))


class Discriminator(Growing):
    def __init__(
        self,
        features: int,
        widths: Sequence[int],
        start: Size,
        channels: int,
        classes: int,
        parts: Parts,
    ) -> None:
        end = DiscriminatorEnd(widths[0], features, 1 + classes, start, parts)
        blocks = [DiscriminatorBlock(width, outputs, parts) for outputs, width in pairwise(widths)]
        super().__init__([end, *blocks], [Conv(channels, width, 1) for width in widths], parts)

    def gained_channels(self, level: int) -> int:
        """The channels that one pass asks of `gains`, in all."""
        return sum(block.gained_channels for block in self.blocks[: level + 1])  # type: ignore[misc]

    def forward(
        self,
        images: Tensor,
        level: int,
        alpha: Alpha,
        dtype: torch.dtype,
        group: int,
        batches: int = 1,
        gains: Gains | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The score and class logits [N, 1 + classes], and the features that they are read from."""
        x = leaky(self.rgb[level](images.to(dtype)))
        for index in range(level, 0, -1):
            x = self.blocks[index](x, gains)
            if index == level and alpha is not None:
                x = blend(leaky(self.rgb[level - 1](halve_size(images).to(dtype))), x, alpha)
        return self.blocks[0](x, group, batches, gains)
