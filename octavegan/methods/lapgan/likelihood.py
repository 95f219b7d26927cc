"""The Parzen windows of a model, given real images [N, C, H, W] in [−1, 1]."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from octavegan.methods.lapgan.sampler import LAPGANSampler
from octavegan.metrics.parzen import Detail, Window, whole_window
from octavegan.pyramids import TRAINING
from octavegan.utils.devices import no_tf32

BASE_BATCH = 256


@torch.no_grad()
def level_window(model: LAPGANSampler, level: int, images: Tensor, count: int, seed: int) -> Window:
    """One level's term. A refiner draws `count` times from each image's true coarse version.

    Classes are drawn at random, so that the density is one of images alone.
    """
    pyramid = TRAINING.gaussian(images.to(model.device), model.sizes)
    random = np.random.default_rng([seed, level])

    def drawn(coarse: Tensor | None) -> Iterator[Tensor]:
        batch = BASE_BATCH if coarse is None else model.batch_size()
        for done in range(0, count, batch):
            some = min(batch, count - done)
            noise = random.standard_normal((some, model.noise_sizes[level]), np.float32)
            labels = random.integers(max(len(model.classes), 1), size=some)
            given = None if coarse is None else coarse.expand(some, -1, -1, -1)
            inputs = (torch.from_numpy(array).to(model.device) for array in (noise, labels))
            yield model.draw_level(level, given, *inputs).images

    with no_tf32():
        if level == 0:
            return whole_window(pyramid[0], drawn(None))
        detail = Detail(model.sizes[level], model.sizes[level - 1], model.channels)
        rows = [
            torch.cat([detail.squared_lengths(refined - fine) for refined in drawn(coarse)]).cpu()
            for coarse, fine in zip(pyramid[level - 1], pyramid[level], strict=True)
        ]
    return detail.window(torch.stack(rows))


def level_likelihood(model: LAPGANSampler, level: int, images: Tensor, draws: int) -> float:
    """A rough figure from about so many `draws` in all, to compare one level's checkpoints."""
    count = 4 * draws  # the base is cheap
    if level:
        images = images[: 2 * math.isqrt(draws)]
        count = max(draws // len(images), 1)
    window = level_window(model, level, images, count, seed=0)
    return window.log_density(window.best_sigma()).mean().item()
