"""The networks of LAPGAN (Denton et al., 2015). They work on standardised images.

The base level's G is `DenseGenerator`. Each further level's is a `Refiner`, which adds a residual.
A G takes `noise_dim` U(−1, 1) values an image. A net's `dropout_shapes` name the U(0, 1) `uniforms`
that its dropout takes; without them, dropout is off.
"""

import math
from collections.abc import Callable, Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn

from octavegan.config import Size
from octavegan.layers.standard import BatchNorm2d, Conv2d, Linear, dropout
from octavegan.utils.ops import at_least_fp32, one_hot, with_label

BASE_WIDTHS = (1200, 600)  # G's, D's

Uniforms = Mapping[str, Tensor]
ScaleWidth = Callable[[int], int]  # from a published number of channels to the one in use


class Generator(nn.Module):
    """`forward(noise, upsampled, labels, uniforms, dtype)` gives images [N, C, H, W]."""

    noise_dim: int
    dropout_shapes: dict[str, tuple[int, ...]]


class Discriminator(nn.Module):
    """`forward(images, labels, uniforms)` gives the logit [N, 1] and the features that it reads."""

    dropout_shapes: dict[str, tuple[int, ...]]
    score: Linear


class Standardizer(nn.Module):
    """Between images in [−1, 1] and images whose channels have mean 0 and variance 1."""

    mean: Tensor
    std: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("std", torch.ones(channels, 1, 1))

    def fit(self, images: Tensor) -> None:
        std, mean = torch.std_mean(images, (0, 2, 3), correction=0)
        self.mean.copy_(mean[:, None, None])
        self.std.copy_(std[:, None, None].clamp(min=2 / 255))  # a channel may be constant

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def undo(self, images: Tensor) -> Tensor:
        return images * self.std + self.mean


def _dense_layers(widths: list[int], std: float, base_width: int) -> list[Linear]:
    """Narrower than the published base, they start larger, or they would pass almost no signal."""
    layers = [Linear(*pair) for pair in pairwise(widths)]
    for layer in layers:
        nn.init.normal_(layer.weight, std=std * math.sqrt(max(base_width / widths[1], 1)))
        nn.init.zeros_(layer.bias)
    return layers


class DenseGenerator(Generator):
    def __init__(self, z_dim: int, width: int, size: Size, channels: int, classes: int) -> None:
        super().__init__()
        self.noise_dim, self.dropout_shapes, self.classes = z_dim, {}, classes
        self.shape = (channels, size.height, size.width)
        widths = [z_dim + classes, width, width, math.prod(self.shape)]
        self.first, self.second, self.out = _dense_layers(widths, 0.05, BASE_WIDTHS[0])

    def forward(
        self, noise: Tensor, upsampled: None, labels: Tensor, uniforms: Uniforms, dtype: torch.dtype
    ) -> Tensor:
        x = self.first(with_label(noise, labels, self.classes).to(dtype)).relu_()
        return at_least_fp32(self.out(self.second(x).relu_())).unflatten(1, self.shape)


class DenseDiscriminator(Discriminator):
    def __init__(self, width: int, size: Size, channels: int, classes: int) -> None:
        super().__init__()
        self.dropout_shapes, self.classes = {"hidden": (width,), "features": (width,)}, classes
        widths = [channels * math.prod(size) + classes, width, width, 1]
        self.first, self.second, self.score = _dense_layers(widths, 0.005, BASE_WIDTHS[1])

    def forward(self, images: Tensor, labels: Tensor, uniforms: Uniforms) -> tuple[Tensor, Tensor]:
        x = with_label(images.flatten(1), labels, self.classes)
        x = dropout(self.first(x).relu_(), uniforms.get("hidden"))
        features = at_least_fp32(dropout(self.second(x).relu_(), uniforms.get("features")))
        return self.score(features), features


class ClassPlane(nn.Module):
    """Appends a channel that is learnt for each class, if there are classes."""

    def __init__(self, size: Size, classes: int) -> None:
        super().__init__()
        self.dense = Linear(classes, math.prod(size)) if classes else None
        self.channels = int(classes > 0)

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        if self.dense is None:
            return x
        plane = self.dense(one_hot(labels, self.dense.in_features).to(x.dtype)).relu()
        return torch.cat([x, plane.unflatten(1, (1, *x.shape[2:]))], 1)


class Refiner(Generator):
    """Adds a residual to the upsampled image, drawn from that and one plane of noise."""

    def __init__(self, size: Size, channels: int, classes: int) -> None:
        super().__init__()
        self.noise_dim, self.dropout_shapes = math.prod(size), {}
        self.plane = ClassPlane(size, classes)
        self.in_ch = channels + 1 + self.plane.channels

    def forward(
        self,
        noise: Tensor,
        upsampled: Tensor,
        labels: Tensor,
        uniforms: Uniforms,
        dtype: torch.dtype,
    ) -> Tensor:
        x = torch.cat([upsampled, noise.unflatten(1, (1, *upsampled.shape[2:]))], 1)
        return upsampled + self.residual(self.plane(x.to(dtype), labels), uniforms)

    def residual(self, x: Tensor, uniforms: Uniforms) -> Tensor:
        raise NotImplementedError


class SmallRefiner(Refiner):
    """For CIFAR-10 and STL-10."""

    def __init__(self, width: ScaleWidth, size: Size, channels: int, classes: int) -> None:
        super().__init__(size, channels, classes)
        self.first = Conv2d(self.in_ch, width(64), 7)
        self.second = Conv2d(width(64), width(64), 7)
        self.out = Conv2d(width(64), channels, 5)

    def residual(self, x: Tensor, uniforms: Uniforms) -> Tensor:
        return self.out(self.second(self.first(x).relu_()).relu_())


def _normed_conv(in_ch: int, out_ch: int, kernel: int, groups: int = 1) -> nn.Sequential:
    conv = Conv2d(in_ch, out_ch, kernel, groups=groups)
    return nn.Sequential(conv, nn.ReLU(inplace=True), BatchNorm2d(out_ch, affine=False))


class LargeRefiner(Refiner):
    """For LSUN."""

    def __init__(self, width: ScaleWidth, size: Size, channels: int, classes: int) -> None:
        super().__init__(size, channels, classes)
        self.first = _normed_conv(self.in_ch, width(64), 7)
        self.second = _normed_conv(width(64), width(368), 7, groups=4)
        self.third = _normed_conv(width(368), width(128), 7, groups=4)
        self.fourth = _normed_conv(width(128) // 2, width(224), 5, groups=2)
        self.out, self.norm = Conv2d(width(224), channels, 7), BatchNorm2d(channels)
        nn.init.constant_(self.norm.weight, 0.1)  # at 1, the residual is as large as the picture
        self.dropout_shapes = {"second": (width(368), 1, 1), "fourth": (width(224), 1, 1)}

    def residual(self, x: Tensor, uniforms: Uniforms) -> Tensor:
        x = self.third(dropout(self.second(self.first(x)), uniforms.get("second")))
        squares = at_least_fp32(x).square()  # L2 pooling over pairs of channels
        x = (squares[:, ::2] + squares[:, 1::2] + 1e-8).sqrt().to(x.dtype)
        return self.norm(at_least_fp32(self.out(dropout(self.fourth(x), uniforms.get("fourth")))))


class ConvDiscriminator(Discriminator):
    """Unpadded convolutions with ReLU, then one dense layer. Too small an image is padded."""

    def __init__(
        self,
        layers: list[tuple[int, int, int, int]],  # channels, kernel side, stride, groups
        use_dropout: bool,
        size: Size,
        channels: int,
        classes: int,
    ) -> None:
        super().__init__()
        self.plane, self.convs = ClassPlane(size, classes), nn.ModuleList()
        # Only the last layer has a stride, so this is the field that one output sees.
        padded = min(size) < 1 + sum(kernel - 1 for _, kernel, _, _ in layers)
        in_ch, sides = channels + self.plane.channels, list(size)
        for out_ch, kernel, stride, groups in layers:
            conv = Conv2d(in_ch, out_ch, kernel, stride=stride, groups=groups, padded=padded)
            self.convs.append(conv)
            in_ch, sides = out_ch, [(s - (1 if padded else kernel)) // stride + 1 for s in sides]
        self.score = Linear(in_ch * math.prod(sides), 1)
        self.dropout_shapes = {"features": (self.score.in_features,)} if use_dropout else {}

    def forward(self, images: Tensor, labels: Tensor, uniforms: Uniforms) -> tuple[Tensor, Tensor]:
        x = self.plane(images, labels)
        for conv in self.convs:
            x = conv(x).relu_()
        features = at_least_fp32(
            dropout(x.permute(0, 2, 3, 1).flatten(1), uniforms.get("features"))
        )
        return self.score(features), features


def small_nets(
    width: ScaleWidth, size: Size, channels: int, classes: int
) -> tuple[Generator, Discriminator]:
    layers = [(width(64), 5, 1, 1), (width(64), 5, 2, 1)]
    shape = size, channels, classes
    return SmallRefiner(width, *shape), ConvDiscriminator(layers, True, *shape)


def large_nets(
    width: ScaleWidth, size: Size, channels: int, classes: int
) -> tuple[Generator, Discriminator]:
    layers = [(width(48), 3, 1, 1), (width(448), 5, 1, 4), (width(416), 7, 1, 16)]
    shape = size, channels, classes
    return LargeRefiner(width, *shape), ConvDiscriminator(layers, False, *shape)
