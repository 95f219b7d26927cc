"""What every method's trained generator looks like from outside."""

import operator
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from octavegan.config import Settings, SizeSetting
from octavegan.errors import InputError, unknown
from octavegan.hardware import exact_kernels
from octavegan.ops import to_pixels

MAX_SEED = 2**32 - 1
BATCH_PIXELS = 2**15  # per batch on a CPU, where larger batches only fall out of the cache
GPU_BATCH_PIXELS = 2**21


class Pictures(Settings):
    """What a model draws."""

    size: SizeSetting
    channels: int = Field(ge=1, le=4)
    classes: tuple[str, ...] = ()


class Sampler(nn.Module):
    """A generator with averaged weights.

    Subclasses give `forward(noise, labels)`: a deterministic map from N(0, 1) noise
    [N, noise_size] and class indices [N] to images [N, C, H, W] in about [−1, 1].
    """

    def __init__(self, pictures: Pictures, noise_size: int) -> None:
        super().__init__()
        self.size, self.channels, self.classes = pictures.size, pictures.channels, pictures.classes
        self.noise_size = noise_size

    def draw(self, seeds: Sequence[int]) -> Tensor:
        """The noise of each seed, [N, noise_size], on the CPU."""
        # RandomState is the one stream that NumPy promises never to change.
        stream = np.random.RandomState()
        noise = np.empty((len(seeds), self.noise_size), np.float32)
        for row, seed in zip(noise, seeds, strict=True):
            if not 0 <= seed <= MAX_SEED:
                raise InputError(f"Seed {seed} is out of range. Use seeds from 0 to {MAX_SEED}.")
            stream.seed(seed)
            row[:] = stream.standard_normal(self.noise_size)
        return torch.from_numpy(noise)

    def labels(self, seeds: Sequence[int], class_name: str | None) -> Tensor:
        """The named class for every seed; with no name, seeds take the classes in turn."""
        if class_name is None:
            return torch.tensor([seed % max(len(self.classes), 1) for seed in seeds])
        if not self.classes:
            raise InputError("This model has no classes. Drop --class, or train with --classes.")
        if class_name not in self.classes:
            raise unknown("class", class_name, self.classes)
        return torch.full((len(seeds),), self.classes.index(class_name))

    def batch_size(self, requested: int | None = None) -> int:
        if requested is None:
            pixels = BATCH_PIXELS if next(self.parameters()).is_cpu else GPU_BATCH_PIXELS
            return min(max(pixels // (self.size.width * self.size.height), 1), 256)
        if requested < 1:
            raise InputError(f"A batch of {requested} is impossible. Use 1 or more.")
        return requested

    @torch.no_grad()
    def sample(
        self, seeds: Iterable[int], *, class_name: str | None = None, batch: int | None = None
    ) -> np.ndarray:
        """One uint8 picture per seed, [N, H, W, C]."""
        if not isinstance(seeds, Iterable):
            raise InputError(f"Give a list of seeds, such as [{seeds}] or range({seeds}).")
        seeds = [operator.index(seed) for seed in seeds]
        device, batch = next(self.parameters()).device, self.batch_size(batch)
        pictures = np.empty((len(seeds), *reversed(self.size), self.channels), np.uint8)
        with exact_kernels():
            for start in range(0, len(seeds), batch):
                some = seeds[start : start + batch]
                images = self(self.draw(some).to(device), self.labels(some, class_name).to(device))
                pictures[start : start + batch] = to_pixels(images).cpu().numpy()
        return pictures
