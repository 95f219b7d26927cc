"""The networks of Progressive GAN (Karras et al., 2018).

Level 0 is the 4×4 start and each level doubles it. The layers of every level exist from the
outset; `level` says how many of them to use, and `alpha` how far the newest has faded in.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from octavegan.config import Size
from octavegan.nets.layers import (
    HE_GAIN,
    Conv,
    ConvWithScalar,
    Dense,
    Gains,
    UpConv,
    group_stddev,
    leaky,
    pixel_norm,
)
from octavegan.ops import at_least_fp32, blend, double_size, halve_size, with_label


class Growing(nn.Module):
    """One block and one RGB layer per level."""

    blocks: nn.ModuleList
    rgb: nn.ModuleList

    def parameters_at(self, level: int) -> list[Tensor]:
        """Those that a pass at `level` uses, its fade included."""
        used = [*self.blocks[: level + 1], *self.rgb[max(level - 1, 0) : level + 1]]
        return [parameter for module in used for parameter in module.parameters()]


class GeneratorStart(nn.Module):
    def __init__(self, inputs: int, width: int, start: Size) -> None:
        super().__init__()
        self.shape = (start.height, start.width, width)
        self.dense = Dense(inputs, math.prod(self.shape), gain=HE_GAIN / 4, bias=False)
        self.bias = nn.Parameter(torch.zeros(width))
        self.conv = Conv(width, width)

    def forward(self, latent: Tensor) -> Tensor:
        x = self.dense(latent).unflatten(1, self.shape) + self.bias.to(latent.dtype)
        x = pixel_norm(leaky(x.permute(0, 3, 1, 2)))
        return pixel_norm(leaky(self.conv(x)))


class GeneratorBlock(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.up, self.conv = UpConv(inputs, width), Conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return pixel_norm(leaky(self.conv(pixel_norm(leaky(self.up(x))))))


class Generator(Growing):
    def __init__(
        self, latent: int, widths: Sequence[int], start: Size, channels: int, classes: int
    ) -> None:
        super().__init__()
        self.classes = classes
        self.blocks = nn.ModuleList(
            [GeneratorStart(latent + classes, widths[0], start)]
            + [GeneratorBlock(widths[i - 1], widths[i]) for i in range(1, len(widths))]
        )
        self.rgb = nn.ModuleList(Conv(width, channels, side=1, gain=1) for width in widths)

    def forward(
        self, z: Tensor, labels: Tensor, level: int, alpha: Tensor | float, dtype: torch.dtype
    ) -> Tensor:
        return self.grow(self.start(z, labels, dtype), level, alpha)

    def start(self, z: Tensor, labels: Tensor, dtype: torch.dtype) -> Tensor:
        return self.blocks[0](pixel_norm(with_label(z, labels, self.classes)).to(dtype))

    def grow(self, x: Tensor, level: int, alpha: Tensor | float) -> Tensor:
        if level == 0:
            return at_least_fp32(self.rgb[0](x))
        for block in self.blocks[1:level]:
            x = block(x)
        new = at_least_fp32(self.rgb[level](self.blocks[level](x)))
        return blend(double_size(at_least_fp32(self.rgb[level - 1](x))), new, alpha)


def _scaled(x: Tensor, gains: Gains | None) -> Tensor:
    return x if gains is None else x * gains(x.shape[1]).to(x.dtype)[:, :, None, None]


class DiscriminatorEnd(nn.Module):
    def __init__(self, width: int, features: int, outputs: int, start: Size) -> None:
        super().__init__()
        self.conv = ConvWithScalar(width, width)
        self.dense = Dense(width * start.width * start.height, features)
        self.out = Dense(features, outputs, gain=1)
        self.gained_channels = (width + 1) + width

    def forward(self, x: Tensor, spread: Tensor, gains: Gains | None) -> tuple[Tensor, Tensor]:
        if gains is not None:
            factors = gains(x.shape[1] + 1).to(x.dtype)
            x, spread = x * factors[:, :-1, None, None], spread * factors[:, -1]
        x = _scaled(leaky(self.conv(x, spread)), gains)
        features = at_least_fp32(leaky(self.dense(x.permute(0, 2, 3, 1).flatten(1))))
        return self.out(features), features


class DiscriminatorBlock(nn.Module):
    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = Conv(width, width), Conv(width, outputs)
        self.gained_channels = 2 * width

    def forward(self, x: Tensor, gains: Gains | None) -> Tensor:
        x = leaky(self.first(_scaled(x, gains)))
        return halve_size(leaky(self.second(_scaled(x, gains))))


class Discriminator(Growing):
    def __init__(
        self, features: int, widths: Sequence[int], start: Size, channels: int, classes: int
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            [DiscriminatorEnd(widths[0], features, 1 + classes, start)]
            + [DiscriminatorBlock(widths[i], widths[i - 1]) for i in range(1, len(widths))]
        )
        self.rgb = nn.ModuleList(Conv(channels, width, side=1) for width in widths)

    def gained_channels(self, level: int) -> int:
        """The channels that one pass asks of `gains`, in all."""
        return sum(block.gained_channels for block in self.blocks[: level + 1])  # type: ignore[misc]

    def forward(
        self,
        images: Tensor,
        level: int,
        alpha: Tensor | float,
        dtype: torch.dtype,
        group: int,
        parts: int = 1,
        gains: Gains | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The score and class logits [N, 1 + classes], and the features that they are read from."""
        x = leaky(self.rgb[level](images.to(dtype)))
        if level > 0:
            old = leaky(self.rgb[level - 1](halve_size(images).to(dtype)))
            x = blend(old, self.blocks[level](x, gains), alpha)
        for block in reversed(self.blocks[1:level]):
            x = block(x, gains)
        return self.blocks[0](x, group_stddev(x, group, parts), gains)
