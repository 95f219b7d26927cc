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
from octavegan.core.image_spec import ImageSpec
from octavegan.layers.equalized import (
    EqualConv2d,
    EqualLayer,
    EqualLinear,
    EqualUpConv2d,
    MinibatchStdConv2d,
)
from octavegan.layers.functional import HE_GAIN, leaky_relu, minibatch_stddev, pixel_norm
from octavegan.layers.standard import BatchNorm2d
from octavegan.methods.base import doublings
from octavegan.methods.pggan.ablation_layers import KERNELS, LayerNorm, MinibatchDiscrimination
from octavegan.utils.ops import at_least_fp32, blend, downsample2x, upsample2x, with_label

Alpha = Tensor | float | None


class AblationSettings(Settings):
    """What the nets are made of. The defaults are the method's; the rest is for its ablation."""

    equalised: bool = True
    pixel_norm: bool = True
    normalise_latent: bool = True
    variation: Literal["stddev", "discrimination", "none"] = "stddev"  # D's minibatch layer
    batch_norm: bool = False  # in the generator, as are the next two
    relu: bool = False
    tanh: bool = False
    layer_norm: bool = False  # in the discriminator


class ProgressiveNet(nn.Module):
    """Per level, one block and one `rgb` layer: toRGB in G, and fromRGB in D."""

    def __init__(
        self, blocks: list[nn.Module], rgb: list[EqualConv2d], ablation: AblationSettings
    ) -> None:
        super().__init__()
        self.blocks, self.rgb, self.ablation = nn.ModuleList(blocks), nn.ModuleList(rgb), ablation
        for layer in self.modules():
            if isinstance(layer, EqualLayer) and not ablation.equalised:
                layer.unequalize()

    def parameters_at(self, level: int, fades_in: bool = True) -> list[Tensor]:
        """Those that a pass at `level` uses."""
        lowest = level - 1 if fades_in and level else level
        used = [*self.blocks[: level + 1], *self.rgb[lowest : level + 1]]
        return [parameter for module in used for parameter in module.parameters()]


class Activation(nn.Module):
    """What follows each of the generator's layers."""

    def __init__(self, width: int, ablation: AblationSettings) -> None:
        super().__init__()
        self.norm = BatchNorm2d(width) if ablation.batch_norm else nn.Identity()
        self.ablation = ablation

    def forward(self, x: Tensor) -> Tensor:
        x = (torch.relu if self.ablation.relu else leaky_relu)(self.norm(x))
        return pixel_norm(x) if self.ablation.pixel_norm else x


class GeneratorStart(nn.Module):
    def __init__(self, in_ch: int, width: int, start: Size, ablation: AblationSettings) -> None:
        super().__init__()
        self.shape = (start.height, start.width, width)
        self.dense = EqualLinear(in_ch, math.prod(self.shape), gain=HE_GAIN / 4, bias=False)
        self.bias = None if ablation.batch_norm else nn.Parameter(torch.zeros(width))
        self.conv = EqualConv2d(width, width, bias=not ablation.batch_norm)
        self.after_dense, self.after_conv = Activation(width, ablation), Activation(width, ablation)

    def forward(self, z: Tensor) -> Tensor:
        x = self.dense(z).unflatten(1, self.shape)
        x = x if self.bias is None else x + self.bias.to(z.dtype)
        return self.after_conv(self.conv(self.after_dense(x.permute(0, 3, 1, 2))))


class GeneratorBlock(nn.Module):
    def __init__(self, in_ch: int, width: int, ablation: AblationSettings) -> None:
        super().__init__()
        self.up = EqualUpConv2d(in_ch, width, bias=not ablation.batch_norm)
        self.conv = EqualConv2d(width, width, bias=not ablation.batch_norm)
        self.after_up, self.after_conv = Activation(width, ablation), Activation(width, ablation)

    def forward(self, x: Tensor) -> Tensor:
        return self.after_conv(self.conv(self.after_up(self.up(x))))


class Generator(ProgressiveNet):
    def __init__(
        self, z_dim: int, widths: Sequence[int], spec: ImageSpec, ablation: AblationSettings
    ) -> None:
        classes, start = len(spec.classes), doublings(spec.size)[0]
        first = GeneratorStart(z_dim + classes, widths[0], start, ablation)
        blocks = [GeneratorBlock(*pair, ablation) for pair in pairwise(widths)]
        to_rgb = [EqualConv2d(width, spec.channels, kernel=1, gain=1) for width in widths]
        super().__init__([first, *blocks], to_rgb, ablation)
        self.classes = classes

    def forward(
        self, z: Tensor, labels: Tensor, level: int, alpha: Alpha, dtype: torch.dtype
    ) -> Tensor:
        return self.synthesis(self.stem(z, labels, dtype), level, alpha)

    def stem(self, z: Tensor, labels: Tensor, dtype: torch.dtype) -> Tensor:
        z = with_label(z, labels, self.classes)
        return self.blocks[0]((pixel_norm(z) if self.ablation.normalise_latent else z).to(dtype))

    def synthesis(self, x: Tensor, level: int, alpha: Alpha) -> Tensor:
        for block in self.blocks[1:level]:
            x = block(x)
        images = at_least_fp32(self.rgb[level](self.blocks[level](x) if level else x))
        if level and alpha is not None:
            images = blend(upsample2x(at_least_fp32(self.rgb[level - 1](x))), images, alpha)
        return images.tanh() if self.ablation.tanh else images


class MultiplicativeNoise:
    """GDrop. It deals out one pass's noise [N, channels of all layers], a layer at a time."""

    def __init__(self, noise: Tensor) -> None:
        self.unused = noise

    def __call__(self, channels: int) -> Tensor:
        noise, self.unused = self.unused[:, :channels], self.unused[:, channels:]
        return 1 + channels**0.5 * noise


def _with_noise(x: Tensor, noise: MultiplicativeNoise | None) -> Tensor:
    return x if noise is None else x * noise(x.shape[1]).to(x.dtype)[:, :, None, None]


def _norm(width: int, ablation: AblationSettings) -> nn.Module:
    return LayerNorm(width) if ablation.layer_norm else nn.Identity()


class DiscriminatorEnd(nn.Module):
    def __init__(
        self, width: int, features: int, out_ch: int, start: Size, ablation: AblationSettings
    ) -> None:
        super().__init__()
        has_stddev, has_discrimination = (
            ablation.variation == kind for kind in ("stddev", "discrimination")
        )
        self.conv = (MinibatchStdConv2d if has_stddev else EqualConv2d)(
            width, width, bias=not ablation.layer_norm
        )
        self.dense = EqualLinear(width * math.prod(start), features, bias=not ablation.layer_norm)
        self.conv_norm, self.dense_norm = _norm(width, ablation), _norm(features, ablation)
        self.closeness = MinibatchDiscrimination(features) if has_discrimination else None
        self.out = EqualLinear(features + (KERNELS if has_discrimination else 0), out_ch, gain=1)
        self.noise_channels = (width + has_stddev) + width

    def forward(
        self, x: Tensor, group: int, splits: int, noise: MultiplicativeNoise | None
    ) -> tuple[Tensor, Tensor]:
        if isinstance(self.conv, MinibatchStdConv2d):
            stddev = minibatch_stddev(x, group, splits)
            if noise is not None:
                factors = noise(x.shape[1] + 1).to(x.dtype)
                x, stddev = x * factors[:, :-1, None, None], stddev * factors[:, -1]
            x = self.conv(x, stddev)
        else:
            x = self.conv(_with_noise(x, noise))
        x = _with_noise(leaky_relu(self.conv_norm(x)), noise).permute(0, 2, 3, 1).flatten(1)
        features = at_least_fp32(leaky_relu(self.dense_norm(self.dense(x))))
        return self.out(self.closeness(features, splits) if self.closeness else features), features


class DiscriminatorBlock(nn.Module):
    def __init__(self, width: int, out_ch: int, ablation: AblationSettings) -> None:
        super().__init__()
        self.first = EqualConv2d(width, width, bias=not ablation.layer_norm)
        self.second = EqualConv2d(width, out_ch, bias=not ablation.layer_norm)
        self.first_norm, self.second_norm = _norm(width, ablation), _norm(out_ch, ablation)
        self.noise_channels = 2 * width

    def forward(self, x: Tensor, noise: MultiplicativeNoise | None) -> Tensor:
        x = leaky_relu(self.first_norm(self.first(_with_noise(x, noise))))
        return downsample2x(leaky_relu(self.second_norm(self.second(_with_noise(x, noise)))))


class Discriminator(ProgressiveNet):
    def __init__(
        self, features: int, widths: Sequence[int], spec: ImageSpec, ablation: AblationSettings
    ) -> None:
        start = doublings(spec.size)[0]
        end = DiscriminatorEnd(widths[0], features, 1 + len(spec.classes), start, ablation)
        blocks = [DiscriminatorBlock(in_ch, out_ch, ablation) for out_ch, in_ch in pairwise(widths)]
        from_rgb = [EqualConv2d(spec.channels, width, 1) for width in widths]
        super().__init__([end, *blocks], from_rgb, ablation)

    def noise_channels(self, level: int) -> int:
        """The channels that one pass asks of `noise`, in all."""
        return sum(block.noise_channels for block in self.blocks[: level + 1])  # type: ignore[misc]

    def forward(
        self,
        images: Tensor,
        level: int,
        alpha: Alpha,
        dtype: torch.dtype,
        group: int,
        splits: int = 1,
        noise: MultiplicativeNoise | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The logit and class logits [N, 1 + classes], and the features that they are read from."""
        x = leaky_relu(self.rgb[level](images.to(dtype)))
        for index in range(level, 0, -1):
            x = self.blocks[index](x, noise)
            if index == level and alpha is not None:
                x = blend(leaky_relu(self.rgb[level - 1](downsample2x(images).to(dtype))), x, alpha)
        return self.blocks[0](x, group, splits, noise)
