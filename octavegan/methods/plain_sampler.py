"""A generator that draws from one latent in one go, as a ResNet's or a user's own does."""

from typing import cast

import torch
from torch import Tensor, nn

from octavegan import extensions
from octavegan.core.image_spec import ImageSpec
from octavegan.core.sampler import Sampler
from octavegan.errors import InputError


class PluginGenerator(nn.Module):
    """A registered generator. It runs in the type of its weights."""

    def __init__(self, name: str, latent: int, spec: ImageSpec) -> None:
        super().__init__()
        with torch.device("cpu"):  # it may hold tensors that no file restores
            self.net = cast(nn.Module, extensions.find("generator", name)(latent, spec))
        self.name, self.shape = name, (spec.channels, *reversed(spec.size))

    def forward(self, z: Tensor, labels: Tensor, dtype: torch.dtype) -> Tensor:
        images = self.net(z, labels)
        if images.shape[1:] != self.shape:
            raise InputError(
                f"The generator {self.name!r} draws [C, H, W] = {list(images.shape[1:])}, and the "
                f"data is {list(self.shape)}. Change it, or --size."
            )
        return images


class PlainSampler(Sampler):
    def __init__(self, generator: nn.Module, spec: ImageSpec, latent: int) -> None:
        super().__init__(spec, latent)
        self.generator = generator.requires_grad_(False)

    def generate(self, noise: Tensor, labels: Tensor) -> Tensor:
        return self.generator(noise, labels, self.compute_dtype(noise))
