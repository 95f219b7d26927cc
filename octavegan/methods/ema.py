"""G_ema, the generator with averaged weights, and the statistics of its batch norms."""

import math
from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from torch import nn

from octavegan.core.plan import Setup
from octavegan.core.sampler import Sampler

BN_IMAGES = 256


def ema_copy[Net: nn.Module](generator: Net) -> Net:
    """From now on only the copy keeps batch-norm statistics, which `update_bn` fills."""
    g_ema = deepcopy(generator).eval()
    torch.func.replace_all_batch_norm_modules_(generator)
    return g_ema


@torch.no_grad()
def update_bn(
    net: nn.Module, setup: Setup, batch: int, forward: Callable[[int, np.ndarray], object]
) -> None:
    """Standing statistics (Brock et al., 2019): training's would not suit averaged weights.

    `forward` runs `net` on one batch, given its number and the rows of `setup.images` to use.
    """
    if not list(net.buffers()):
        return
    for module in net.train().modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.reset_running_stats()
            module.momentum = None
    batch = min(batch // setup.world_size, BN_IMAGES)
    shape = math.ceil(BN_IMAGES / batch), batch
    for index, rows in enumerate(
        np.resize(setup.images.fixed_permutation(math.prod(shape)), shape)
    ):
        forward(index, rows)
    net.eval()


def update_sampler_bn(sampler: Sampler, setup: Setup, batch: int) -> None:
    """With the classes as frequent as in training."""

    def forward(index: int, rows: np.ndarray) -> None:
        noise = sampler.draw(range(index * len(rows), (index + 1) * len(rows)))
        sampler(noise.to(sampler.device), torch.tensor(setup.labels[rows], device=sampler.device))

    update_bn(sampler, setup, batch, forward)
