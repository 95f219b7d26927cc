"""The residual networks of the spectral-norm GAN (Miyato et al., 2018), for any size."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from octavegan.config import Size
from octavegan.layers.functional import HE_GAIN
from octavegan.layers.standard import BatchNorm2d, Conv2d, DownConv2d, Linear, UpConv2d
from octavegan.utils.ops import at_least_fp32, downsample2x, upsample2x, with_label


def _xavier[Layer: Conv2d | Linear](layer: Layer, gain: float = 1.0) -> Layer:
    nn.init.xavier_uniform_(layer.weight, gain)
    return layer


def _spectral_normed[Layer: Conv2d | Linear](layer: Layer, gain: float = 1.0) -> Layer:
    spectral_norm(_xavier(layer, gain))
    return layer


def sn_linear(features: int, out_ch: int) -> Linear:
    return _spectral_normed(Linear(features, out_ch))


class GeneratorBlock(nn.Module):
    def __init__(self, in_ch: int, out_ch: int) -> None:
        super().__init__()
        self.first_norm, self.second_norm = BatchNorm2d(in_ch), BatchNorm2d(out_ch)
        self.first = _xavier(UpConv2d(in_ch, out_ch, 3), HE_GAIN)
        self.second = _xavier(Conv2d(out_ch, out_ch, 3), HE_GAIN)
        self.shortcut = _xavier(Conv2d(in_ch, out_ch, 1))

    def forward(self, x: Tensor) -> Tensor:
        branch = self.first(self.first_norm(x).relu_())
        branch = self.second(self.second_norm(branch).relu_())
        # A 1×1 convolution commutes with resizing, so it runs at the smaller size.
        return branch + upsample2x(self.shortcut(x))


class Generator(nn.Module):
    def __init__(
        self, z_dim: int, widths: Sequence[int], start: Size, channels: int, classes: int
    ) -> None:
        super().__init__()
        self.classes, self.shape = classes, (start.height, start.width, widths[0])
        self.stem = _xavier(Linear(z_dim + classes, start.height * start.width * widths[0]))
        self.blocks = nn.Sequential(*(GeneratorBlock(*pair) for pair in pairwise(widths)))
        self.norm = BatchNorm2d(widths[-1])
        self.rgb = _xavier(Conv2d(widths[-1], channels, 3))

    def forward(self, z: Tensor, labels: Tensor, dtype: torch.dtype) -> Tensor:
        x = self.stem(with_label(z, labels, self.classes).to(dtype))
        x = self.blocks(x.unflatten(1, self.shape).permute(0, 3, 1, 2))
        return at_least_fp32(self.rgb(self.norm(x).relu_())).tanh()


class DiscriminatorBlock(nn.Module):
    def __init__(self, in_ch: int, out_ch: int, pools: bool, is_first: bool) -> None:
        super().__init__()
        self.pools, self.is_first = pools, is_first
        hidden = out_ch if is_first else in_ch
        self.first = _spectral_normed(Conv2d(in_ch, hidden, 3), HE_GAIN)
        self.second = _spectral_normed(
            (DownConv2d if pools else Conv2d)(hidden, out_ch, 3), HE_GAIN
        )
        learnable_shortcut = pools or in_ch != out_ch
        self.shortcut = (
            _spectral_normed(Conv2d(in_ch, out_ch, 1)) if learnable_shortcut else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        branch = self.second(self.first(x if self.is_first else x.relu()).relu_())
        return branch + self.shortcut(downsample2x(x) if self.pools else x)


class Discriminator(nn.Module):
    def __init__(self, widths: Sequence[int], pools: int, channels: int, classes: int) -> None:
        """The first `pools` blocks halve the image."""
        super().__init__()
        pairs = enumerate(pairwise([channels, *widths]))
        self.blocks = nn.Sequential(*(DiscriminatorBlock(*w, i < pools, i == 0) for i, w in pairs))
        self.score = sn_linear(widths[-1], 1)
        # Apart from the score, or the two would share one spectral norm.
        self.classifier = sn_linear(widths[-1], classes) if classes else None

    def forward(self, images: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The logit and class logits [N, 1 + classes], and the features that they are read from."""
        features = at_least_fp32(self.blocks(images.to(dtype)).relu()).sum((2, 3))
        heads = filter(None, (self.score, self.classifier))
        return torch.cat([layer(features) for layer in heads], 1), features
