"""A trained Progressive GAN, at whatever point of its growth."""

import torch
import torch.nn.functional as F
from torch import Tensor

from octavegan.core.image_spec import ImageSpec
from octavegan.core.sampler import Level, Sampler
from octavegan.methods.pggan.networks import Generator
from octavegan.pyramids import size_of


class PGGANSampler(Sampler):
    """Draws at full size throughout: a model that is still growing is enlarged."""

    def __init__(self, generator: Generator, spec: ImageSpec, latent: int, grows: bool) -> None:
        super().__init__(spec, latent)
        self.generator, self.grows = generator.requires_grad_(False), grows
        self.grow_to(0, 1.0)

    def grow_to(self, level: int, alpha: float) -> None:
        self.level, self.alpha = level, alpha

    @property
    def _fade(self) -> float | None:
        return self.alpha if self.alpha < 1 else None

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.level, self.alpha], device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        if state.shape != (2,) or state[0].item() not in range(len(self.generator.blocks)):
            raise RuntimeError("no such level")
        self.grow_to(int(state[0]), float(state[1]))

    def generate(self, noise: Tensor, labels: Tensor) -> Tensor:
        return self._synthesis(self._stem(noise, labels))

    def generate_truncated(self, noise: Tensor, labels: Tensor, truncation: float) -> Tensor:
        # Shortening z would do nothing, since the generator normalises it.
        return self._synthesis(self.truncate(self._stem, noise, labels, truncation))

    def levels(self, noise: Tensor, labels: Tensor) -> list[Level]:
        start, earlier = self._stem(noise, labels), range(self.level * self.grows)
        points = [*((level, None) for level in earlier), (self.level, self._fade)]
        return [Level(self.generator.synthesis(start, *point)) for point in points]

    def _stem(self, noise: Tensor, labels: Tensor) -> Tensor:
        return self.generator.stem(noise, labels, self.compute_dtype(noise))

    def _synthesis(self, start: Tensor) -> Tensor:
        images, size = self.generator.synthesis(start, self.level, self._fade), self.size
        return images if size_of(images) == size else F.interpolate(images, size[::-1])
