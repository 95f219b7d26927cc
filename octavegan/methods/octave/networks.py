"""The octave generator, after StyleGAN2's skip generator, and the discriminator on pixels.

G adds a residual per doubling to its base: a blurred sample of a fitted mixture (mixture.py), or
nothing if it has none. The weights' names are fixed by stored models.
Each size is half of the next, rounded up, so any size can be drawn.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from octavegan.config import Size
from octavegan.core.image_spec import ImageSpec
from octavegan.core.sampler import Level
from octavegan.layers.equalized import (
    ClassEmbedding,
    EqualConv2d,
    EqualDownConv2d,
    EqualLinear,
    EqualUpConv2d,
)
from octavegan.layers.functional import HE_GAIN, leaky_relu, minibatch_stddev, pixel_norm
from octavegan.methods.octave.mixture import QUADRANTS, TOKEN_CHANNELS, Base, Mixture
from octavegan.pyramids import TRAINING, halvings
from octavegan.utils.ops import at_least_fp32, channels_last, downsample2x

W_DIM = 256  # the length of w
RESIDUAL_SCALE = 0.25
# With a base: the levels that also read its tokens, the weight of its finest band in what a level
# reads, the size that the style sees it at, and the weights of z in the style and the 4×4 start.
COARSE_LEVELS, BAND_GAIN, STYLE_THUMBNAIL = 3, 4.0, Size(4, 4)
LATENT_GAIN, START_GAIN = 0.5, 0.3


class ModulatedConv2d(nn.Module):
    """Modulation, convolution, demodulation, noise and leaky ReLU (Karras et al., 2020)."""

    def __init__(self, in_ch: int, out_ch: int, up: bool) -> None:
        super().__init__()
        self.style = EqualLinear(W_DIM, in_ch, gain=1)  # the affine layer
        self.conv = (EqualUpConv2d if up else EqualConv2d)(in_ch, out_ch, gain=1, bias=False)
        self.bias = nn.Parameter(torch.zeros(out_ch, 1, 1))
        self.noise_strength = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor, w: Tensor, noise: Tensor) -> Tensor:
        """`noise` [N, 1, H, W] also gives the size of the result."""
        styles = self.style(w) + 1
        weight_sq = (self.conv.weight * self.conv.scale).square().sum((2, 3))
        weight_sq = (
            weight_sq if isinstance(self.conv, EqualUpConv2d) else weight_sq.T
        )  # [inputs, outputs]
        # Leaky ReLU commutes with its gain of √2, which is cheaper to apply to these small terms.
        demod = HE_GAIN * (styles.square() @ weight_sq + 1e-8).rsqrt()
        x = _crop_like(self.conv(x * _per_channel(styles, x)), noise)
        x = (x * _per_channel(demod, x)).add_((HE_GAIN * self.bias).to(x.dtype))
        return leaky_relu(x.add_((HE_GAIN * self.noise_strength * noise).to(x.dtype)))


class ToRGB(nn.Module):
    def __init__(self, in_ch: int, channels: int) -> None:
        super().__init__()
        self.style = EqualLinear(W_DIM, in_ch, gain=1)
        self.conv = EqualConv2d(in_ch, channels, 1, gain=1)

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        return RESIDUAL_SCALE * at_least_fp32(self.conv(x * _per_channel(self.style(w) + 1, x)))


def _per_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.to(like.dtype)[:, :, None, None]


def _crop_like(x: Tensor, like: Tensor) -> Tensor:
    """Drops the row or column by which a doubling overshoots an odd size."""
    return x if x.shape[2:] == like.shape[2:] else x[:, :, : like.shape[2], : like.shape[3]]


class SynthesisBlock(nn.Module):
    def __init__(self, in_ch: int, width: int, channels: int) -> None:
        super().__init__()
        self.up = ModulatedConv2d(in_ch, width, up=True)
        self.conv = ModulatedConv2d(width, width, up=False)
        self.picture = ToRGB(width, channels)


def _upsample(image: Tensor, like: Tensor) -> Tensor:
    return _crop_like(F.interpolate(image, scale_factor=2, mode="bilinear"), like)


class BaseInput(nn.Module):
    """Adds the base to one level's features. A coarse level also learns what lies where."""

    def __init__(self, channels: int, width: int, size: Size, coarse: bool, tokens: bool) -> None:
        super().__init__()
        self.pixels = EqualConv2d(channels, width, gain=2)
        self.tokens = EqualConv2d(TOKEN_CHANNELS, width, 1, gain=0.7) if coarse and tokens else None
        shape = (1, width, size.height, size.width)
        self.positions = nn.Parameter(torch.randn(shape)) if coarse else None

    def forward(self, x: Tensor, pixels: Tensor, tokens: Tensor | None) -> Tensor:
        if self.positions is not None:
            x = (x + self.positions.to(x.dtype)) / 2
        if self.tokens and tokens is not None:
            x = x + self.tokens(F.interpolate(tokens, x.shape[2:], mode="bilinear").to(x.dtype))
        return self.pixels(pixels.to(x.dtype)).add_(x)


class Generator(nn.Module):
    """Its `noise` [N, sum(noise_sizes)] is z, any base's noise, and a map per ModulatedConv2d."""

    def __init__(
        self, z_dim: int, widths: Sequence[int], spec: ImageSpec, mixture: Mixture | None
    ) -> None:
        super().__init__()
        sizes, channels = halvings(spec.size, 4), spec.channels
        self.z_dim, self.shape = z_dim, (sizes[0].height, sizes[0].width, widths[0])
        self.noise_map_sizes = [sizes[0], *(size for size in sizes[1:] for _ in range(2))]
        self.base_slice = slice(z_dim, z_dim + (mixture.noise_size if mixture else 0))
        self.noise_sizes = [self.base_slice.stop, *map(math.prod, self.noise_map_sizes)]
        self.classes = ClassEmbedding(len(spec.classes), z_dim) if spec.classes else None
        self.mapping = nn.ModuleList([EqualLinear(z_dim, W_DIM), EqualLinear(W_DIM, W_DIM)])
        # In place of StyleGAN's constant input. Then come the first size's convolution and ToRGB.
        self.start = EqualLinear(z_dim, math.prod(self.shape), gain=START_GAIN if mixture else 1)
        self.first = ModulatedConv2d(widths[0], widths[0], up=False)
        self.picture = ToRGB(widths[0], channels)
        self.octaves = nn.ModuleList(SynthesisBlock(*pair, channels) for pair in pairwise(widths))
        self.mixture, self.base_styles, self.base_inputs = mixture, nn.ModuleList(), nn.ModuleList()
        self.base_sizes = sizes[: sizes.index(mixture.size) + 1] if mixture else []
        if mixture:
            tokens, pooled = mixture.projection is not None, [channels * math.prod(STYLE_THUMBNAIL)]
            if tokens:
                pooled.append(TOKEN_CHANNELS * math.prod(QUADRANTS))
            self.base_styles.extend(EqualLinear(length, z_dim, gain=1) for length in pooled)
            for level, size in enumerate(self.base_sizes):
                coarse = level < COARSE_LEVELS
                self.base_inputs.append(BaseInput(channels, widths[level], size, coarse, tokens))
            for module in self.modules():
                if isinstance(module, ToRGB):  # so that it starts out as its base
                    nn.init.zeros_(module.conv.weight)

    def forward(self, noise: Tensor, labels: Tensor, dtype: torch.dtype) -> Tensor:
        base = self.base(noise, labels)
        return self.synthesis(self.map_latents(noise, labels, base), base, noise, dtype)[-1].images

    def base(self, noise: Tensor, labels: Tensor) -> Base | None:
        if not self.mixture:
            return None
        picture, tokens = self.mixture(noise[:, self.base_slice], labels)
        return Base(channels_last(picture), None if tokens is None else channels_last(tokens))

    def map_latents(self, noise: Tensor, labels: Tensor, base: Base | None = None) -> Tensor:
        """The mapping network. It gives z and w, joined; `base_styles` bring the base into z."""
        z = noise[:, : self.z_dim]
        if base:
            parts = zip(self.base_styles, base.pooled(STYLE_THUMBNAIL), strict=True)
            summed = torch.stack([layer(part) for layer, part in parts]).sum(0)
            z = pixel_norm(summed) + LATENT_GAIN * z
        else:
            z = pixel_norm(z)
        if self.classes:
            z = (z + self.classes(labels)) / math.sqrt(2)
        w = z
        for layer in self.mapping:
            w = leaky_relu(layer(w))
        return torch.cat([z, w], 1)

    def synthesis(
        self,
        zw: Tensor,
        base: Base | None,
        noise: Tensor,
        dtype: torch.dtype,
        fine: tuple[Tensor, Tensor] | None = None,
    ) -> list[Level]:
        """The image at each size, which adds its ToRGB and the base's Laplacian band to the last.

        For style mixing, the `zw` and `noise` in `fine` take over for the larger half of the sizes.
        """
        (z, w), cutoff = zw.split([self.z_dim, W_DIM], 1), len(self.octaves) // 2
        if fine:
            split = sum(self.noise_sizes[: 2 + 2 * cutoff])
            noise = torch.cat([noise[:, :split], fine[1][:, split:]], 1)
        flat = zip(noise.split(self.noise_sizes, 1)[1:], self.noise_map_sizes, strict=True)
        noise_maps = (values.unflatten(1, (1, size.height, size.width)) for values, size in flat)
        pyramid = TRAINING.gaussian(base.picture, self.base_sizes) if base else []

        x = self.start(z.to(dtype)).unflatten(1, self.shape).permute(0, 3, 1, 2)
        if base:
            x = self.base_inputs[0](x, pyramid[0], base.tokens)
        x = self.first(x, w, next(noise_maps))
        levels = [Level(self.picture(x, w) + pyramid[0] if base else self.picture(x, w))]
        for level, block in enumerate(self.octaves, 1):
            assert isinstance(block, SynthesisBlock)
            if fine and level > cutoff:
                w = fine[0][:, self.z_dim :]
            x = block.up(x, w, next(noise_maps))
            image = upsampled = _upsample(levels[-1].images, x)
            if base and level < len(pyramid):
                band = pyramid[level] - _upsample(pyramid[level - 1], x)
                x = self.base_inputs[level](x, pyramid[level] + BAND_GAIN * band, base.tokens)
                image = image + band
            x = block.conv(x, w, next(noise_maps))
            levels.append(Level(image + block.picture(x, w), upsampled))
        return levels


class DiscriminatorBlock(nn.Module):
    def __init__(self, width: int, out_ch: int) -> None:
        super().__init__()
        self.first = EqualConv2d(width, width)
        # The √2 that the two paths' sum is divided by is taken out of their gains.
        self.second = EqualDownConv2d(width, out_ch, gain=1)
        self.shortcut = EqualConv2d(width, out_ch, 1, gain=1 / math.sqrt(2), bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2] % 2 or x.shape[3] % 2:
            x = F.pad(x, (0, x.shape[3] % 2, 0, x.shape[2] % 2))
        return leaky_relu(self.second(leaky_relu(self.first(x)))) + self.shortcut(downsample2x(x))


class Discriminator(nn.Module):
    FEATURES = 128

    def __init__(self, widths: Sequence[int], spec: ImageSpec) -> None:
        super().__init__()
        start, channels, classes = halvings(spec.size, 4)[0], spec.channels, len(spec.classes)
        self.read = EqualConv2d(channels, widths[-1], 1)  # fromRGB
        # From the smallest up, so that a block keeps its name in a larger D.
        self.blocks = nn.ModuleList(
            DiscriminatorBlock(in_ch, out_ch) for out_ch, in_ch in pairwise(widths)
        )
        self.conv = EqualConv2d(widths[0], widths[0])
        self.spread_weight = nn.Parameter(torch.zeros(widths[0], 1, 1))  # of the minibatch stddev
        self.dense = EqualLinear(widths[0] * math.prod(start), self.FEATURES)
        self.score = EqualLinear(self.FEATURES, 1, gain=1, bias=False)  # RpGAN cancels a bias
        self.classes = ClassEmbedding(classes, self.FEATURES) if classes else None

    def forward(
        self, images: Tensor, labels: Tensor, splits: int, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """Logits [N] and the features that they are read from, for `splits` joined batches."""
        x = leaky_relu(self.read(images.to(dtype)))
        for block in reversed(self.blocks):
            x = block(x)
        stddev = minibatch_stddev(x, math.gcd(len(x) // splits, 4), splits)
        x = leaky_relu(self.conv(x) + stddev[:, None, None, None] * self.spread_weight.to(x.dtype))
        features = at_least_fp32(leaky_relu(self.dense(x.permute(0, 2, 3, 1).flatten(1))))
        logits = self.score(features)[:, 0]
        if self.classes:  # projection conditioning (Miyato and Koyama, 2018)
            logits = logits + (features * self.classes(labels)).sum(1) / self.FEATURES**0.5
        return logits, features
