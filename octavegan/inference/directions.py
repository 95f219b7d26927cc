"""The directions of the latent space that change a model's pictures most."""

import torch
import torch.nn.functional as F
from torch import Tensor

from octavegan.core.sampler import Sampler

MIN_SEEDS, MAX_SEEDS, BATCHES = 32, 128, 16
THUMBNAIL = 8  # pixels a side, so that layout and colour count, and texture does not


def main_directions(model: Sampler, count: int) -> Tensor:
    """Up to `count` orthonormal rows [count, noise_size], the strongest first.

    They are the leading eigenvectors of E[JᵀJ], where J is the Jacobian of a thumbnail by the
    latent. For a standard normal v, one backward pass gives Jᵀv, which has that covariance.
    """
    seeds = range(min(max(BATCHES * model.batch_size(), MIN_SEEDS), MAX_SEEDS))
    shape = len(seeds), model.channels, THUMBNAIL, THUMBNAIL
    probes = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    rows, done = [], 0
    for noise, labels in model.batches(seeds):
        with torch.enable_grad():
            images = model(noise.requires_grad_(), labels)
            thumbnails = F.adaptive_avg_pool2d(images.float().cpu(), THUMBNAIL)
            (gradient,) = torch.autograd.grad(thumbnails, noise, probes[done : done + len(noise)])
        rows.append(gradient[:, : model.continuous_size].cpu())
        done += len(noise)
    # At unit length, or a few seeds on a steep slope would decide.
    directions = torch.linalg.svd(F.normalize(torch.cat(rows)), full_matrices=False).Vh[:count]
    signs = directions.gather(1, directions.abs().argmax(1, keepdim=True)).sign()
    return F.pad(signs * directions, (0, model.noise_size - model.continuous_size))
