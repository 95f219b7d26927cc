"""Parzen-window likelihoods, whole or one pyramid level at a time (Denton et al., 2015)."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from octavegan.config import Size
from octavegan.pyramids import area_weights

MIN_SIGMA = 1e-3  # an eighth of a grey level; exact copies would drive it to zero


class Window(NamedTuple):
    """One factor of the density, for each of some images."""

    squared_distances: Tensor  # [images, samples]
    dimensions: int
    offset: float = 0.0  # nats, for the change of variables

    def log_density(self, sigma: float) -> Tensor:
        kernels = (self.squared_distances.double() / (-2 * sigma**2)).logsumexp(1)
        volume = self.dimensions / 2 * math.log(2 * math.pi * sigma**2)
        return kernels - math.log(self.squared_distances.shape[1]) - volume + self.offset

    def best_sigma(self) -> float:
        """The width under which these images are likeliest, by expectation-maximisation."""
        distances = self.squared_distances.double()
        variance = distances.mean().item() / self.dimensions
        for _ in range(100):
            shares = (distances / (-2 * max(variance, MIN_SIGMA**2))).softmax(1)
            before, variance = variance, (shares * distances).sum(1).mean().item() / self.dimensions
            if math.isclose(before, variance, rel_tol=1e-6):
                break
        return max(math.sqrt(variance), MIN_SIGMA)

    def of(self, images: slice) -> "Window":
        return self._replace(squared_distances=self.squared_distances[images])


def whole_window(images: Tensor, samples: Iterable[Tensor]) -> Window:
    """Over whole images [N, C, H, W], from batches of samples."""
    distances = [torch.cdist(images.flatten(1), b.flatten(1)).square().cpu() for b in samples]
    return Window(torch.cat(distances, 1), images[0].numel())


class Detail:
    """What a fine image holds that its area-averaged coarse version does not.

    With the averaging as a matrix M, that is M's null space. A density over it, times one over
    coarse images and √det(MMᵀ), is a normalised density over fine images.
    """

    def __init__(self, fine: Size, coarse: Size, channels: int) -> None:
        like = torch.empty(0, dtype=torch.float64)
        across, down = (area_weights(a, b, like) for a, b in zip(fine, coarse, strict=True))
        self.across, self.down = (torch.linalg.qr(m.T).Q for m in (across, down))
        self.dimensions = channels * (math.prod(fine) - math.prod(coarse))
        # M is the Kronecker product of the two axes' matrices, once per channel.
        logs = (
            coarse.height * (across @ across.T).logdet() + coarse.width * (down @ down.T).logdet()
        )
        self.offset = channels * logs.item() / 2

    def squared_lengths(self, differences: Tensor) -> Tensor:
        """Of the part of each difference [N, C, H, W] that lies in the null space: [N]."""
        seen = self.down.to(differences).T @ differences @ self.across.to(differences)
        return (differences.square().sum((1, 2, 3)) - seen.square().sum((1, 2, 3))).clamp(min=0)

    def window(self, squared_lengths: Tensor) -> Window:
        return Window(squared_lengths, self.dimensions, self.offset)
