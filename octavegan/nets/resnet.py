"""The residual networks of the spectral-norm GAN (Miyato et al., 2018), for any size."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from octavegan.config import Size
from octavegan.nets.layers import HE_GAIN
from octavegan.nets.ordinary import BatchNorm, Conv, DownConv, Linear, UpConv
from octavegan.ops import at_least_fp32, double_size, halve_size, with_label

Layer = TypeVar("Layer", bound=Conv | Linear)


def _xavier(layer: Layer, gain: float = 1.0) -> Layer:
    nn.init.xavier_uniform_(layer.weight, gain)
    return layer


def _normed(layer: Layer, gain: float = 1.0) -> Layer:
    spectral_norm(_xavier(layer, gain))
    return layer


def head(features: int, outputs: int) -> Linear:
    return _normed(Linear(features, outputs))


class GeneratorBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first_norm, self.second_norm = BatchNorm(inputs), BatchNorm(outputs)
        self.first = _xavier(UpConv(inputs, outputs, 3), HE_GAIN)
        self.second = _xavier(Conv(outputs, outputs, 3), HE_GAIN)
        self.shortcut = _xavier(Conv(inputs, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        branch = self.first(self.first_norm(x).relu_())
        branch = self.second(self.second_norm(branch).relu_())
        # A 1×1 convolution commutes with resizing, so it runs at the smaller size.
        return branch + double_size(self.shortcut(x))


class Generator(nn.Module):
    def __init__(
        self, latent: int, widths: Sequence[int], start: Size, channels: int, classes: int
    ) -> None:
        super().__init__()
        self.classes, self.shape = classes, (start.height, start.width, widths[0])
        self.stem = _xavier(Linear(latent + classes, start.height * start.width * widths[0]))
        self.blocks = nn.Sequential(*(GeneratorBlock(*pair) for pair in pairwise(widths)))
        self.norm = BatchNorm(widths[-1])
        self.rgb = _xavier(Conv(widths[-1], channels, 3))

    def forward(self, z: Tensor, labels: Tensor, dtype: torch.dtype) -> Tensor:
        x = self.stem(with_label(z, labels, self.classes).to(dtype))
        x = self.blocks(x.unflatten(1, self.shape).permute(0, 3, 1, 2))
        return at_least_fp32(self.rgb(self.norm(x).relu_())).tanh()


class DiscriminatorBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, pools: bool, reads_image: bool) -> None:
        super().__init__()
        self.pools, self.reads_image = pools, reads_image
        hidden = outputs if reads_image else inputs
        self.first = _normed(Conv(inputs, hidden, 3), HE_GAIN)
        self.second = _normed((DownConv if pools else Conv)(hidden, outputs, 3), HE_GAIN)
        reshapes = pools or inputs != outputs
        self.shortcut = _normed(Conv(inputs, outputs, 1)) if reshapes else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        branch = self.second(self.first(x if self.reads_image else x.relu()).relu_())
        return branch + self.shortcut(halve_size(x) if self.pools else x)


class Discriminator(nn.Module):
    def __init__(self, widths: Sequence[int], pools: int, channels: int, classes: int) -> None:
        """The first `pools` blocks halve the image."""
        super().__init__()
        pairs = enumerate(pairwise([channels, *widths]))
        self.blocks = nn.Sequential(*(DiscriminatorBlock(*w, i < pools, i == 0) for i, w in pairs))
        self.score = head(widths[-1], 1)
        # Apart from the score, or the two would share one spectral norm.
        self.classifier = head(widths[-1], classes) if classes else None

    def forward(self, images: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The score and class logits [N, 1 + classes], and the features that they are read from."""
        features = at_least_fp32(self.blocks(images.to(dtype)).relu()).sum((2, 3))
        heads = filter(None, (self.score, self.classifier))
        return torch.cat([layer(features) for layer in heads], 1), features
