"""The octave generator, which adds a residual picture per doubling to its base, and its critic.

Sizes run from the start upwards. Each is half of the next, rounded up, so any size can be drawn.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from octavegan.config import Size
from octavegan.nets.layers import (
    HE_GAIN,
    ClassVectors,
    Conv,
    Dense,
    DownConv,
    UpConv,
    group_stddev,
    leaky,
    pixel_norm,
)
from octavegan.nets.mixture import QUADRANTS, TOKEN_CHANNELS, Base, Mixture
from octavegan.ops import at_least_fp32, channels_last, halve_size
from octavegan.pyramids import TRAINING

STYLE = 256  # the length of w
RESIDUAL_SCALE = 0.25
# With a base: the levels that also read its tokens, the weight of its finest band in what a level
# reads, the size that the style sees it at, and the weights of z in the style and the 4×4 start.
COARSE_LEVELS, BAND_GAIN, STYLE_THUMBNAIL = 3, 4.0, Size(4, 4)
LATENT_GAIN, START_GAIN = 0.5, 0.3


class StyledConv(nn.Module):
    """A 3×3 convolution whose inputs are scaled by the style, and whose outputs are scaled back."""

    def __init__(self, inputs: int, outputs: int, doubles: bool) -> None:
        super().__init__()
        self.style = Dense(STYLE, inputs, gain=1)
        self.conv = (UpConv if doubles else Conv)(inputs, outputs, gain=1, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs, 1, 1))
        self.noise_strength = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor, w: Tensor, noise: Tensor) -> Tensor:
        """`noise` [N, 1, H, W] also gives the size of the result."""
        factors = self.style(w) + 1
        energy = (self.conv.weight * self.conv.scale).square().sum((2, 3))
        energy = energy if isinstance(self.conv, UpConv) else energy.T  # [inputs, outputs]
        # Leaky ReLU commutes with its gain of √2, which is cheaper to apply to these small terms.
        gains = HE_GAIN * (factors.square() @ energy + 1e-8).rsqrt()
        x = _cut(self.conv(x * _planes(factors, x)), noise)
        x = (x * _planes(gains, x)).add_((HE_GAIN * self.bias).to(x.dtype))
        return leaky(x.add_((HE_GAIN * self.noise_strength * noise).to(x.dtype)))


class StyledPicture(nn.Module):
    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.style, self.conv = Dense(STYLE, inputs, gain=1), Conv(inputs, channels, 1, gain=1)

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        return RESIDUAL_SCALE * at_least_fp32(self.conv(x * _planes(self.style(w) + 1, x)))


def _planes(values: Tensor, like: Tensor) -> Tensor:
    return values.to(like.dtype)[:, :, None, None]


def _cut(x: Tensor, like: Tensor) -> Tensor:
    """Drops the row or column by which a doubling overshoots an odd size."""
    return x if x.shape[2:] == like.shape[2:] else x[:, :, : like.shape[2], : like.shape[3]]


class Octave(nn.Module):
    def __init__(self, inputs: int, width: int, channels: int) -> None:
        super().__init__()
        self.up, self.conv = StyledConv(inputs, width, True), StyledConv(width, width, False)
        self.picture = StyledPicture(width, channels)


def _enlarged(picture: Tensor, like: Tensor) -> Tensor:
    return _cut(F.interpolate(picture, scale_factor=2, mode="bilinear"), like)


class BaseInput(nn.Module):
    """Adds the base to one level's features. A coarse level also learns what lies where."""

    def __init__(self, channels: int, width: int, size: Size, coarse: bool, tokens: bool) -> None:
        super().__init__()
        self.pixels = Conv(channels, width, gain=2)
        self.tokens = Conv(TOKEN_CHANNELS, width, 1, gain=0.7) if coarse and tokens else None
        shape = (1, width, size.height, size.width)
        self.positions = nn.Parameter(torch.randn(shape)) if coarse else None

    def forward(self, x: Tensor, pixels: Tensor, tokens: Tensor | None) -> Tensor:
        if self.positions is not None:
            x = (x + self.positions.to(x.dtype)) / 2
        if self.tokens and tokens is not None:
            x = x + self.tokens(F.interpolate(tokens, x.shape[2:], mode="bilinear").to(x.dtype))
        return self.pixels(pixels.to(x.dtype)).add_(x)


class Generator(nn.Module):
    def __init__(
        self,
        latent: int,
        widths: Sequence[int],
        sizes: Sequence[Size],
        channels: int,
        classes: int,
        mixture: Mixture | None,
    ) -> None:
        """The `mixture` draws the base, at one of the `sizes`. Without it, the base is nothing."""
        super().__init__()
        self.latent, self.shape = latent, (sizes[0].height, sizes[0].width, widths[0])
        self.planes = [sizes[0], *(size for size in sizes[1:] for _ in range(2))]
        self.base_noise = slice(latent, latent + (mixture.noise_size if mixture else 0))
        self.noises = [self.base_noise.stop, *map(math.prod, self.planes)]
        self.classes = ClassVectors(classes, latent) if classes else None
        self.mapping = nn.ModuleList([Dense(latent, STYLE), Dense(STYLE, STYLE)])
        self.start = Dense(latent, math.prod(self.shape), gain=START_GAIN if mixture else 1)
        self.first = StyledConv(widths[0], widths[0], False)
        self.picture = StyledPicture(widths[0], channels)
        self.octaves = nn.ModuleList(Octave(*pair, channels) for pair in pairwise(widths))
        self.mixture, self.base_styles, self.base_inputs = mixture, nn.ModuleList(), nn.ModuleList()
        self.base_sizes = sizes[: sizes.index(mixture.size) + 1] if mixture else []
        if mixture:
            tokens = mixture.projection is not None
            self.base_styles.append(Dense(channels * math.prod(STYLE_THUMBNAIL), latent, gain=1))
            if tokens:
                self.base_styles.append(
                    Dense(TOKEN_CHANNELS * math.prod(QUADRANTS), latent, gain=1)
                )
            for level, size in enumerate(self.base_sizes):
                coarse = level < COARSE_LEVELS
                self.base_inputs.append(BaseInput(channels, widths[level], size, coarse, tokens))
            for module in self.modules():
                if isinstance(module, StyledPicture):  # so that it starts out as its base
                    nn.init.zeros_(module.conv.weight)

    def base(self, noise: Tensor, labels: Tensor) -> Base | None:
        if not self.mixture:
            return None
        picture, tokens = self.mixture(noise[:, self.base_noise], labels)
        return Base(channels_last(picture), None if tokens is None else channels_last(tokens))

    def code(self, noise: Tensor, labels: Tensor, base: Base | None = None) -> Tensor:
        """z and w, joined: all that decides a picture but its base and its noise planes."""
        z = noise[:, : self.latent]
        if base:
            parts = zip(self.base_styles, base.pooled(STYLE_THUMBNAIL), strict=True)
            summed = torch.stack([layer(part) for layer, part in parts]).sum(0)
            z = pixel_norm(summed) + LATENT_GAIN * z
        else:
            z = pixel_norm(z)
        if self.classes:
            z = (z + self.classes(labels)) / HE_GAIN
        w = z
        for layer in self.mapping:
            w = leaky(layer(w))
        return torch.cat([z, w], 1)

    def levels(
        self,
        code: Tensor,
        base: Base | None,
        noise: Tensor,
        dtype: torch.dtype,
        fine: tuple[Tensor, Tensor] | None = None,
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        """The picture at each size, and the enlarged one that it was added to.

        Each size adds its own residual, and the base's band of the Laplacian pyramid. A `fine` code
        and noise take over for the larger half of the sizes.
        """
        z, w = code.split([self.latent, STYLE], 1)
        coarse = len(self.octaves) // 2  # octaves
        if fine:
            split = sum(self.noises[: 2 + 2 * coarse])
            noise = torch.cat([noise[:, :split], fine[1][:, split:]], 1)
        flat = zip(noise.split(self.noises, 1)[1:], self.planes, strict=True)
        planes = (plane.unflatten(1, (1, size.height, size.width)) for plane, size in flat)
        pyramid = TRAINING.gaussian(base.picture, self.base_sizes) if base else []

        x = self.start(z.to(dtype)).unflatten(1, self.shape).permute(0, 3, 1, 2)
        if base:
            x = self.base_inputs[0](x, pyramid[0], base.tokens)
        x = self.first(x, w, next(planes))
        picture = self.picture(x, w) + pyramid[0] if base else self.picture(x, w)
        yield picture, None
        for level, octave in enumerate(self.octaves, 1):
            assert isinstance(octave, Octave)
            if fine and level > coarse:
                w = fine[0][:, self.latent :]
            x = octave.up(x, w, next(planes))
            picture = upsampled = _enlarged(picture, x)
            if base and level < len(pyramid):
                band = pyramid[level] - _enlarged(pyramid[level - 1], x)
                x = self.base_inputs[level](x, pyramid[level] + BAND_GAIN * band, base.tokens)
                picture = picture + band
            x = octave.conv(x, w, next(planes))
            picture = picture + octave.picture(x, w)
            yield picture, upsampled

    def forward(self, noise: Tensor, labels: Tensor, dtype: torch.dtype) -> Tensor:
        base = self.base(noise, labels)
        return list(self.levels(self.code(noise, labels, base), base, noise, dtype))[-1][0]


class CriticBlock(nn.Module):
    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.first = Conv(width, width)
        # The √2 that the two paths' sum is divided by is taken out of their gains.
        self.second = DownConv(width, outputs, gain=1)
        self.shortcut = Conv(width, outputs, 1, gain=1 / HE_GAIN, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2] % 2 or x.shape[3] % 2:
            x = F.pad(x, (0, x.shape[3] % 2, 0, x.shape[2] % 2))
        return leaky(self.second(leaky(self.first(x)))) + self.shortcut(halve_size(x))


class PixelCritic(nn.Module):
    FEATURES = 128

    def __init__(self, widths: Sequence[int], start: Size, channels: int, classes: int) -> None:
        super().__init__()
        self.read = Conv(channels, widths[-1], 1)
        # From the smallest up, so that a block keeps its name in a larger critic.
        self.blocks = nn.ModuleList(CriticBlock(wide, narrow) for narrow, wide in pairwise(widths))
        self.conv = Conv(widths[0], widths[0])
        self.spread_weight = nn.Parameter(torch.zeros(widths[0], 1, 1))
        self.dense = Dense(widths[0] * math.prod(start), self.FEATURES)
        self.score = Dense(self.FEATURES, 1, gain=1, bias=False)  # only differences count
        self.classes = ClassVectors(classes, self.FEATURES) if classes else None

    def forward(
        self, images: Tensor, labels: Tensor, parts: int, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """Scores [N] and the features that they are read from, for `parts` joined batches."""
        x = leaky(self.read(images.to(dtype)))
        for block in reversed(self.blocks):
            x = block(x)
        spread = group_stddev(x, math.gcd(len(x) // parts, 4), parts)
        x = leaky(self.conv(x) + spread[:, None, None, None] * self.spread_weight.to(x.dtype))
        features = at_least_fp32(leaky(self.dense(x.permute(0, 2, 3, 1).flatten(1))))
        scores = self.score(features)[:, 0]
        if self.classes:
            scores = scores + (features * self.classes(labels)).sum(1) / self.FEATURES**0.5
        return scores, features
