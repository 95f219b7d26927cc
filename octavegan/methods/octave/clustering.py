"""Clusters and principal components, each made so that no one picture stands out."""

import itertools

import torch
from torch import Tensor

ROUNDS, SETTLING_ROUNDS = 24, 6
MAX_LEVERAGE = 0.6


def k_means(points: Tensor, clusters: int, least: int) -> Tensor:
    """Each point's cluster, of at most so many. None has fewer than `least` points."""
    centres = _k_means_plus_plus(points, clusters)
    for done in itertools.count():
        members = torch.cdist(points, centres).argmin(1)
        counts = members.bincount(minlength=len(centres))
        kept = counts > 0
        if done >= ROUNDS:
            if counts.min() >= least or len(centres) == 1:
                break
            kept[counts.argmin()] = False  # one at a time, since its points may save another
        centres = torch.zeros_like(centres).index_add_(0, members, points) / counts[:, None]
        if done < ROUNDS - SETTLING_ROUNDS and done % 3 == 2:
            # A centre that only found outliers tries again where the clusters are largest.
            small = counts < least
            places = torch.multinomial(counts[members].float(), len(centres), replacement=True)
            centres, kept = torch.where(small[:, None], points[places], centres), kept | small
        centres = centres[kept]
    return members


def _k_means_plus_plus(points: Tensor, clusters: int) -> Tensor:
    """Centres that lie far apart, so that a rare kind of picture gets its own."""
    centres, distances = [], torch.full((len(points),), 1e30)
    for _ in range(clusters):
        centres.append(points[torch.multinomial(distances + 1e-12, 1)[0]])
        distances = distances.minimum((points - centres[-1]).square().sum(1))
    return torch.stack(centres)


def principal_factors(rows: Tensor, rank: int) -> Tensor:
    """The mean of `rows`, then up to `rank` principal components, as long as their deviations.

    An unusual row would be a component all by itself, and so could be read back. Rows are weighed
    down until each one's leverage, the most that it makes up of any combination, is bounded.
    """
    centred = (rows - rows.mean(0)).double()
    gram, weights = centred @ centred.T, centred.new_ones(len(rows))
    for attempt in itertools.count():
        mean = weights / weights.sum()
        deviations = weights[:, None] * (torch.eye(len(rows)) - mean)  # as combinations of rows
        values, vectors = torch.linalg.eigh(deviations @ gram @ deviations.T)
        count = min(rank - attempt // ROUNDS, int((values > 1e-6 * values[-1]).sum()))
        vectors = vectors.flip(1)[:, :count]
        if not (exposed := vectors.square().sum(1) > MAX_LEVERAGE).any():
            break
        weights[exposed] *= 0.8
    return torch.cat([mean[None], vectors.T @ deviations / len(rows) ** 0.5]).to(rows.dtype) @ rows
