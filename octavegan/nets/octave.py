"""The octave generator, which adds one residual picture per doubling, and its pixel critic.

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
from octavegan.ops import at_least_fp32, halve_size

STYLE = 256  # the length of w
RESIDUAL_SCALE = 0.25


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
        x = torch.addcmul((HE_GAIN * self.bias).to(x.dtype), x, _planes(gains, x))
        return leaky(x + (HE_GAIN * self.noise_strength * noise).to(x.dtype))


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


class Generator(nn.Module):
    def __init__(
        self, latent: int, widths: Sequence[int], sizes: Sequence[Size], channels: int, classes: int
    ) -> None:
        super().__init__()
        self.latent, self.shape = latent, (sizes[0].height, sizes[0].width, widths[0])
        self.planes = [sizes[0], *(size for size in sizes[1:] for _ in range(2))]
        self.noises = [latent, *map(math.prod, self.planes)]
        self.classes = ClassVectors(classes, latent) if classes else None
        self.mapping = nn.ModuleList([Dense(latent, STYLE), Dense(STYLE, STYLE)])
        self.start = Dense(latent, math.prod(self.shape), gain=1)
        self.first = StyledConv(widths[0], widths[0], False)
        self.picture = StyledPicture(widths[0], channels)
        self.octaves = nn.ModuleList(Octave(*pair, channels) for pair in pairwise(widths))

    def code(self, noise: Tensor, labels: Tensor) -> Tensor:
        """z and w, joined: all that decides a picture but its noise planes."""
        w = z = pixel_norm(noise[:, : self.latent])
        if self.classes:
            w = z = (z + self.classes(labels)) / HE_GAIN
        for layer in self.mapping:
            w = leaky(layer(w))
        return torch.cat([z, w], 1)

    def levels(
        self,
        code: Tensor,
        noise: Tensor,
        dtype: torch.dtype,
        fine: tuple[Tensor, Tensor] | None = None,
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        """The picture at each size, and the enlarged one that it was added to.

        A `fine` code and noise take over for the larger half of the sizes.
        """
        z, w = code.split([self.latent, STYLE], 1)
        coarse = len(self.octaves) // 2  # octaves
        if fine:
            split = sum(self.noises[: 2 + 2 * coarse])
            noise = torch.cat([noise[:, :split], fine[1][:, split:]], 1)
        flat = zip(noise.split(self.noises, 1)[1:], self.planes, strict=True)
        planes = (plane.unflatten(1, (1, size.height, size.width)) for plane, size in flat)
        x = self.start(z.to(dtype)).unflatten(1, self.shape).permute(0, 3, 1, 2)
        x = self.first(x, w, next(planes))
        yield (picture := self.picture(x, w)), None
        for index, octave in enumerate(self.octaves):
            assert isinstance(octave, Octave)
            if fine and index == coarse:
                w = fine[0][:, self.latent :]
            x = octave.conv(octave.up(x, w, next(planes)), w, next(planes))
            upsampled = _cut(F.interpolate(picture, scale_factor=2, mode="bilinear"), x)
            yield (picture := upsampled + octave.picture(x, w)), upsampled

    def forward(self, noise: Tensor, labels: Tensor, dtype: torch.dtype) -> Tensor:
        *_, (picture, _) = self.levels(self.code(noise, labels), noise, dtype)
        return picture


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
