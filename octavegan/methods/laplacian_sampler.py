"""A trained LAPGAN: the base draws a small image, and each level enlarges and refines it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from octavegan.config import Size
from octavegan.nets.laplacian import Generator, Standardiser
from octavegan.pyramids import Pyramid
from octavegan.sampler import Level, Pictures, PyramidSampler


class LaplacianSampler(PyramidSampler):
    """Its noise is the base's z, then one plane per level. Untrained levels only enlarge."""

    def __init__(
        self,
        generators: Sequence[Generator],
        sizes: Sequence[Size],
        pyramid: Pyramid,
        pictures: Pictures,
    ) -> None:
        super().__init__(pictures, sizes, [generator.noise for generator in generators])
        self.generators = nn.ModuleList(generators).requires_grad_(False)
        self.standardiser = Standardiser(pictures.channels)
        self.pyramid = pyramid
        self.trained = 1  # levels

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.trained, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self.trained = int(state)

    def draw_level(self, level: int, coarse: Tensor | None, noise: Tensor, labels: Tensor) -> Level:
        upsampled = None if coarse is None else self.pyramid.up(coarse, self.sizes[level])
        if upsampled is not None and level >= self.trained:
            return Level(upsampled, upsampled)
        standard = None if upsampled is None else self.standardiser(upsampled)
        dtype = self.working_type(noise)
        images = self.generators[level](_uniform(noise), standard, labels, {}, dtype)
        return Level(self.standardiser.undo(images), upsampled)

    def between(self, start: Tensor, end: Tensor, share: Tensor, labels: Tensor) -> Tensor:
        """Linear in the base's own, uniform noise."""
        return torch.lerp(_uniform(start), _uniform(end), share).erfinv() * math.sqrt(2)


def _uniform(normal: Tensor) -> Tensor:
    """N(0, 1) to U(−1, 1)."""
    return (normal / math.sqrt(2)).erf()
