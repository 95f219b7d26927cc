"""The octave generator's base: a mixture of low-rank Gaussians over small pictures and tokens.

Its samples are blurred, but well laid out, and of every kind that the data has (Richardson and
Weiss, 2018). A sample is one vector: the picture, then a map of DINOv2 tokens that says what lies
where. It holds nothing per image, since any picture's cluster and code follow in closed form.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from octavegan.config import Size
from octavegan.pyramids import TRAINING
from octavegan.utils.ops import one_hot

TOKEN_CHANNELS = 32
MAX_BASIS = 512
# So cold that a seed has one cluster, while a walk can still ask for any blend of them.
TEMPERATURE = 1e-3
# A Gaussian's tails overshoot its pictures, and draw haloes and double edges. So each coordinate
# is LIMIT·tanh(SLOPE·code), which has the same variance.
LIMIT, SLOPE = 1.8, 0.78
THUMBNAIL, QUADRANTS = Size(8, 8), Size(2, 2)
TINY = 1e-30


class Base(NamedTuple):
    picture: Tensor  # [N, C, H, W]
    tokens: Tensor | None  # [N, TOKEN_CHANNELS, rows, columns], of about unit variance

    def mirrored(self) -> "Base":
        return Base(self.picture.flip(3), None if self.tokens is None else self.tokens.flip(3))

    def pooled(self, thumbnail: Size) -> list[Tensor]:
        """The picture at that size, and any tokens by quadrant, each [N, D]."""
        parts = [TRAINING.down(self.picture, thumbnail)]
        if self.tokens is not None:
            parts.append(TRAINING.down(self.tokens, QUADRANTS))
        return [part.flatten(1) for part in parts]


def _fitted(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape), requires_grad=False)


def _code_of(coordinates: Tensor) -> Tensor:
    return (coordinates / LIMIT).clamp(-0.98, 0.98).atanh() / SLOPE


class TokenProjection(nn.Module):
    """From the frozen network's taps to a small map of their leading principal components."""

    def __init__(self, channels: int, grid: Size) -> None:
        super().__init__()
        self.grid = grid
        self.weight = _fitted(TOKEN_CHANNELS, channels)
        self.mean = _fitted(TOKEN_CHANNELS, grid.height, grid.width)

    def joined(self, taps: Sequence[Tensor]) -> Tensor:
        """[N, channels, rows, columns], on this map's grid."""
        return TRAINING.down(torch.cat(list(taps), 1).to(self.weight.dtype), self.grid)

    def forward(self, taps: Sequence[Tensor]) -> Tensor:
        return F.linear(self.joined(taps).movedim(1, 3), self.weight).movedim(3, 1) - self.mean


class Mixture(nn.Module):
    """Its noise is a code of `rank` values, then two values per cluster, which choose among them.

    It draws flat grey until it is fitted. A cluster or a factor that the fit had no use for is 0.
    """

    shares: Tensor

    def __init__(
        self,
        size: Size,
        channels: int,
        classes: int,
        clusters: int,
        rank: int,
        projection: TokenProjection | None,
    ) -> None:
        super().__init__()
        self.size, self.clusters, self.rank, self.projection = size, clusters, rank, projection
        self.noise_size, self.shape = rank + 2 * clusters, (channels, size.height, size.width)
        length, summary = math.prod(self.shape), channels * math.prod(THUMBNAIL)
        if projection:
            length += projection.mean.numel()
            summary += TOKEN_CHANNELS * math.prod(QUADRANTS)
        # Means and factors are coordinates in one shared basis, which keeps the model small.
        dimensions = min(MAX_BASIS, clusters * (rank + 1), length)
        self.origin, self.basis = _fitted(length), _fitted(dimensions, length)
        self.means = _fitted(clusters, dimensions)
        self.factors = _fitted(clusters, rank, dimensions)
        self.centres, self.summary_scale = _fitted(clusters, summary), _fitted(summary)
        self.token_scale = nn.Parameter(torch.ones(()), requires_grad=False)
        self.register_buffer("shares", torch.full((max(classes, 1), clusters), 1 / clusters))

    @property
    def is_fitted(self) -> Tensor:
        return self.summary_scale.any()

    def forward(self, noise: Tensor, labels: Tensor) -> Base:
        code, weights = LIMIT * (SLOPE * noise[:, : self.rank]).tanh(), self.weights(noise, labels)
        # Of unit length, so that a blend of clusters spreads as widely as each does.
        spread = F.normalize(weights, dim=1)[:, :, None] * code[:, None]  # [N, clusters, rank]
        coordinates = weights @ self.means + spread.flatten(1) @ self.factors.flatten(0, 1)
        return self.unflatten(self.origin + coordinates @ self.basis)

    def weights(self, noise: Tensor, labels: Tensor) -> Tensor:
        """[N, clusters]: a Gumbel-softmax draw by the class's shares, so all but one-hot."""
        # Half the sum of two squared normals is exponential, and minus its logarithm is Gumbel.
        first, second = noise[:, self.rank :].split(self.clusters, 1)
        exponentials = ((first.square() + second.square()) / 2).clamp(min=TINY)
        return ((self.shares[labels].log() - exponentials.log()) / TEMPERATURE).softmax(1)

    def noise_for(self, weights: Tensor, code: Tensor, labels: Tensor) -> Tensor:
        """The noise that gives this code and these `weights`."""
        normals = (self.shares[labels] / weights.clamp(min=TINY) ** TEMPERATURE).sqrt()
        return torch.cat([code, normals, normals], 1)

    def describe(self, images: Tensor, taps: Sequence[Tensor]) -> Base:
        """Real images and their tokens, in the form of a sample."""
        tokens = self.projection(taps) if self.projection else None
        return Base(TRAINING.down(images, self.size), tokens)

    def encode(self, base: Base, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest cluster of each one's class, one-hot, and its code there."""
        distances = self.centres.square().sum(1) - 2 * self.summary(base) @ self.centres.T
        clusters = distances.masked_fill(self.shares[labels] == 0, torch.inf).argmin(1)
        offsets = (self.flatten(base) - self.origin) @ self.basis.T - self.means[clusters]
        factors = self.factors[clusters]  # [N, rank, dimensions], with orthogonal rows
        found = (factors * offsets[:, None]).sum(2) / factors.square().sum(2).clamp(min=TINY)
        return one_hot(clusters, self.clusters).to(found.dtype), _code_of(found)

    def nearest_codes(self, picture: Tensor) -> Tensor:
        """For one picture with no tokens, the least-squares code in every cluster."""
        pixels = picture.numel()
        basis = self.basis[:, :pixels]
        gram = basis @ basis.T
        offsets = basis @ (picture.flatten() - self.origin[:pixels]) - self.means @ gram
        normal = (self.factors @ gram @ self.factors.mT).cpu() + torch.eye(self.rank)  # a ridge
        found = torch.linalg.solve(normal, (self.factors * offsets[:, None]).sum(2).cpu())
        return _code_of(found.to(picture))

    def summary(self, base: Base) -> Tensor:
        """What pictures are clustered by."""
        return torch.cat(base.pooled(THUMBNAIL), 1) * self.summary_scale

    def flatten(self, base: Base) -> Tensor:
        if base.tokens is None:
            return base.picture.flatten(1)
        return torch.cat([base.picture.flatten(1), self.token_scale * base.tokens.flatten(1)], 1)

    def unflatten(self, vectors: Tensor) -> Base:
        pixels = math.prod(self.shape)
        picture = vectors[:, :pixels].unflatten(1, self.shape)
        if not self.projection:
            return Base(picture, None)
        tokens = vectors[:, pixels:].unflatten(1, self.projection.mean.shape)
        return Base(picture, tokens / self.token_scale)
