"""A generator that draws from one latent in one go, as a ResNet's or a user's own does."""

from typing import cast

import torch
from torch import Tensor, nn

from octavegan import extensions
from octavegan.errors import InputError
from octavegan.methods.base import Setup, settling_rows
from octavegan.nets.ordinary import settle
from octavegan.sampler import Pictures, Sampler


class OwnGenerator(nn.Module):
    """A registered generator. It runs in the type of its weights."""

    def __init__(self, name: str, latent: int, pictures: Pictures) -> None:
        super().__init__()
        with torch.device("cpu"):  # it may hold tensors that no file restores
            self.net = cast(nn.Module, extensions.find("generator", name)(latent, pictures))
        self.name, self.shape = name, (pictures.channels, *reversed(pictures.size))

    def forward(self, z: Tensor, labels: Tensor, dtype: torch.dtype) -> Tensor:
        images = self.net(z, labels)
        if images.shape[1:] != self.shape:
            raise InputError(
                f"The generator {self.name!r} draws [C, H, W] = {list(images.shape[1:])}, and the "
                f"data is {list(self.shape)}. Change it, or --size."
            )
        return images


class Settling(Sampler):
    """Its generator may have batch norms."""

    def settle(self, setup: Setup, batch: int) -> None:
        """With the classes as frequent as in training."""
        rows = settling_rows(setup, batch)

        def run_batch(index: int) -> None:
            noise = self.draw(range(index * rows.shape[1], (index + 1) * rows.shape[1]))
            self(noise.to(self.device), torch.tensor(setup.labels[rows[index]], device=self.device))

        settle(self, run_batch, len(rows))


class PlainSampler(Settling):
    def __init__(self, generator: nn.Module, pictures: Pictures, latent: int) -> None:
        super().__init__(pictures, latent)
        self.generator = generator.requires_grad_(False)

    def generate(self, noise: Tensor, labels: Tensor) -> Tensor:
        return self.generator(noise, labels, self.working_type(noise))
