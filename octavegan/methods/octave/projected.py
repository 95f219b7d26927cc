"""The projected discriminator (Sauer et al., 2021, 2023): small heads on a frozen DINOv2."""

import math
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from octavegan.config import Size, T
from octavegan.layers import dinov2
from octavegan.layers.equalized import ClassEmbedding
from octavegan.layers.functional import HE_GAIN, leaky_relu
from octavegan.layers.standard import BatchNorm2d, Conv2d
from octavegan.utils.ops import at_least_fp32, downsample2x

EMBED_DIM = 384
HEAD_STD = 0.3  # spectral norm takes the scale out, so smaller weights simply learn faster


def token_grid(size: Size, side: int) -> Size:
    """It sees as many pixels as a square of `side`, in the shape of `size`."""
    scale = side / dinov2.PATCH / math.sqrt(math.prod(size))
    return Size(*(max(round(scale * length), 2) for length in size))


class FeatureNetwork(nn.Module):
    """Its products run in `dtype`, while the stream that they add to stays fp32."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        weights: Mapping[str, Tensor],
        size: Size,
        side: int,
        taps: Sequence[int],
        dtype: torch.dtype,
    ) -> None:
        super().__init__()
        self.grid = tuple(reversed(token_grid(size, side)))
        self.taps, self.dtype = taps, dtype
        self.net = dinov2.dinov2(weights, *self.grid)
        del self.net.blocks[max(taps) :]
        self.net.patch_embed.to(dtype)
        for block in self.net.blocks:
            for layer, gains in ((block.attn.proj, block.ls1), (block.mlp.fc2, block.ls2)):
                layer.weight.mul_(gains.gamma[:, None])
                layer.bias.mul_(gains.gamma)
            # For few tokens, plain products beat the fused kernel, fivefold on a CPU.
            block.attn.fused_attn = math.prod(self.grid) > 100
            block.attn.to(dtype)
            block.mlp.to(dtype)
        self.register_buffer("mean", 2 * torch.tensor(dinov2.MEAN)[:, None, None] - 1)
        self.register_buffer("std", 2 * torch.tensor(dinov2.STD)[:, None, None])

    def forward(self, images: Tensor) -> list[Tensor]:
        """For each tap, the patch tokens plus the class token: [N, 384, rows, columns]."""
        net, sides = self.net, [dinov2.PATCH * count for count in self.grid]
        images = images[:, :3]
        while images.shape[2] >= 2 * sides[0]:  # bilinear resizing would skip most pixels
            images = downsample2x(images)
        images = F.interpolate((images - self.mean) / self.std, sides, mode="bilinear")
        x = at_least_fp32(self._embed(images.to(self.dtype)))
        streams = [torch.cat([net.cls_token.expand(len(x), -1, -1), x], 1) + net.pos_embed]
        for block in net.blocks:
            x = streams[-1] + block.attn(block.norm1(streams[-1]).to(self.dtype))
            streams.append(x + block.mlp(block.norm2(x).to(self.dtype)))
        tokens = ((streams[tap][:, 1:] + streams[tap][:, :1]).to(self.dtype) for tap in self.taps)
        return [each.unflatten(1, self.grid).permute(0, 3, 1, 2) for each in tokens]

    @staticmethod
    def deep(taps: Sequence[T]) -> Sequence[T]:
        """All but the first, which is little more than the pixels."""
        return taps[1:] or taps

    def _embed(self, images: Tensor) -> Tensor:
        """As one product, whose gradient is far quicker than that of a 14×14 convolution."""
        conv, patch = self.net.patch_embed.proj, (-1, dinov2.PATCH)
        patches = images.movedim(1, 3).unflatten(2, patch).unflatten(1, patch).transpose(2, 3)
        weight = conv.weight.movedim(1, 3).flatten(1)
        return F.linear(patches.flatten(3).flatten(1, 2), weight, conv.bias)


def _sn_conv(in_ch: int, out_ch: int, side: int) -> Conv2d:
    conv = Conv2d(in_ch, out_ch, side, bias=False)  # batch norm or the relativistic loss cancels it
    nn.init.normal_(conv.weight, std=HEAD_STD)
    spectral_norm(conv)
    return conv


class DiscriminatorHead(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = _sn_conv(EMBED_DIM, width, 1), _sn_conv(width, width, 3)
        self.first_norm = BatchNorm2d(width, track_running_stats=False)
        self.second_norm = BatchNorm2d(width, track_running_stats=False)
        self.score = _sn_conv(width, 1, 1)
        self.classes = ClassEmbedding(classes, width) if classes else None

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        """A logit for each token, [N, rows·columns]."""
        h = leaky_relu(self.first_norm(self.first(tokens)))
        h = (h + leaky_relu(self.second_norm(self.second(h)))) / HE_GAIN
        logits = at_least_fp32(self.score(h)[:, 0])
        if self.classes:
            directions = self.classes(labels).to(h.dtype)[:, :, None, None] / h.shape[1] ** 0.5
            logits = logits + (h * directions).sum(1)
        return logits.flatten(1)
