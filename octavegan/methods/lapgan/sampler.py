"""A trained LAPGAN: the base draws a small image, and each level enlarges and refines it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from octavegan.config import Size
from octavegan.core.image_spec import ImageSpec
from octavegan.core.sampler import Level, Sampler
from octavegan.methods.lapgan.networks import Generator, Standardizer
from octavegan.pyramids import Pyramid


class LAPGANSampler(Sampler):
    """Its noise is the base's z, then one map per level. Untrained levels only enlarge."""

    def __init__(
        self, generators: Sequence[Generator], sizes: list[Size], pyramid: Pyramid, spec: ImageSpec
    ) -> None:
        self.noise_sizes = [generator.noise_dim for generator in generators]
        super().__init__(spec, sum(self.noise_sizes))
        self.sizes, self.pyramid, self.latent_size = sizes, pyramid, self.noise_sizes[0]
        self.generators = nn.ModuleList(generators).requires_grad_(False)
        self.standardiser = Standardizer(spec.channels)
        self.trained = 1  # levels

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.trained, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self.trained = int(state)

    def levels(self, noise: Tensor, labels: Tensor, start: Tensor | None = None) -> list[Level]:
        """`start` gives the images of one level, to go on from there."""
        levels = [] if start is None else [Level(start)]
        first = 0 if start is None else self.sizes.index(Size(*start.shape[:1:-1])) + 1
        for level, own in list(enumerate(noise.split(self.noise_sizes, 1)))[first:]:
            levels.append(
                self.draw_level(level, levels[-1].images if levels else None, own, labels)
            )
        return levels

    def generate(self, noise: Tensor, labels: Tensor) -> Tensor:
        return self.levels(noise, labels)[-1].images

    def draw_level(self, level: int, coarse: Tensor | None, noise: Tensor, labels: Tensor) -> Level:
        """From that level's own noise. The base has no `coarse` images."""
        upsampled = None if coarse is None else self.pyramid.up(coarse, self.sizes[level])
        if upsampled is not None and level >= self.trained:
            return Level(upsampled, upsampled)
        standard = None if upsampled is None else self.standardiser(upsampled)
        dtype = self.compute_dtype(noise)
        images = self.generators[level](_uniform(noise), standard, labels, {}, dtype)
        return Level(self.standardiser.undo(images), upsampled)

    def interpolate_latents(
        self, start: Tensor, end: Tensor, share: Tensor, end_labels: Tensor, labels: Tensor
    ) -> Tensor:
        """Linear in the base's own, uniform noise."""
        return torch.lerp(_uniform(start), _uniform(end), share).erfinv() * math.sqrt(2)


def _uniform(normal: Tensor) -> Tensor:
    """N(0, 1) to U(−1, 1)."""
    return (normal / math.sqrt(2)).erf()
