"""Scores of two sets of features [N, D]: Fréchet and kernel distances, precision and recall."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

KID_SUBSETS, KID_SUBSET_SIZE = 100, 1000
IS_SPLITS, MIN_SPLIT = 10, 100
NEIGHBOUR = 3
BLOCK = 2**25  # entries of a matrix of pairs that exist at once


def frechet_distance(a: Tensor, b: Tensor) -> float:
    mean_a, mean_b = (x.mean(0, dtype=torch.float64) for x in (a, b))
    root_a, root_b = _covariance_root(a, mean_a), _covariance_root(b, mean_b)
    # With Σ = RᵀR, the eigenvalues of Σ₁Σ₂ are those of this small symmetric matrix.
    cross = root_a @ root_b.T if len(root_a) <= len(root_b) else root_b @ root_a.T
    shared = torch.linalg.eigvalsh((cross @ cross.T).cpu()).clamp(min=0).sqrt().sum()
    spreads = root_a.square().sum() + root_b.square().sum() - 2 * shared
    return max(((mean_a - mean_b).square().sum() + spreads).item(), 0.0)


def _covariance_root(x: Tensor, mean: Tensor) -> Tensor:
    """R with RᵀR the covariance, and no more rows than `x` has rows or columns."""
    if len(x) <= x.shape[1]:
        return (x - mean) / (len(x) - 1) ** 0.5
    covariance = mean.new_zeros(len(mean), len(mean))
    for block in x.split(BLOCK // x.shape[1]):
        centred = block - mean
        covariance.addmm_(centred.T, centred, alpha=1 / (len(x) - 1))
    values, vectors = (part.to(x.device) for part in torch.linalg.eigh(covariance.cpu()))
    return values.clamp(min=0).sqrt()[:, None] * vectors.T


def kid(a: Tensor, b: Tensor, seed: int) -> tuple[float, float | None]:
    """KID's mean and standard deviation over its subsets.

    Subsets of over half a set are nearly all the same, so the deviation is then that of halves.
    """
    size, half = (min(KID_SUBSET_SIZE, len(a) // parts, len(b) // parts) for parts in (1, 2))
    estimates = _kid_estimates(a, b, size, seed)
    if half < 2:
        return estimates.mean().item(), None
    varying = estimates if half == size else _kid_estimates(a, b, half, seed)
    return estimates.mean().item(), varying.std(correction=0).item()


def _kid_estimates(a: Tensor, b: Tensor, size: int, seed: int) -> Tensor:
    random = np.random.RandomState(seed)
    draws = [
        [random.choice(len(x), size, replace=False) for x in (a, b)] for _ in range(KID_SUBSETS)
    ]
    # Subsets of small sets overlap so much that one kernel matrix for them all is less work.
    together = KID_SUBSETS if len(a) ** 2 + len(b) ** 2 < 2 * KID_SUBSETS * size**2 else 1
    estimates = []
    for group in torch.tensor(np.array(draws), device=a.device).split(together):
        first, second = _members(a, group[:, 0]), _members(b, group[:, 1])
        within = sum(_kernel_sums(*x, *x) - _own_kernel_sums(*x) for x in (first, second))
        estimates.append(within / (size * (size - 1)) - 2 * _kernel_sums(*first, *second) / size**2)
    return torch.cat(estimates)


def _members(x: Tensor, subsets: Tensor) -> tuple[Tensor, Tensor]:
    """The rows that any subset uses [M, D], and which subsets use each, as 0 or 1 [S, M]."""
    used, places = subsets.unique(return_inverse=True)
    rows = x[used].double()
    return rows, rows.new_zeros(len(subsets), len(rows)).scatter_(1, places, 1.0)


def _kernel_sums(a: Tensor, in_a: Tensor, b: Tensor, in_b: Tensor) -> Tensor:
    total, step = a.new_zeros(len(in_a)), max(BLOCK // len(b), 1)
    for rows, in_rows in zip(a.split(step), in_a.split(step, 1), strict=True):
        total += (in_rows @ (rows @ b.T).div_(a.shape[1]).add_(1).pow_(3) * in_b).sum(1)
    return total


def _own_kernel_sums(x: Tensor, in_x: Tensor) -> Tensor:
    return in_x @ (x.square().mean(1) + 1) ** 3


def inception_splits(count: int) -> int:
    """A split of n images cannot score over n, so small sets get fewer splits."""
    return min(max(count // MIN_SPLIT, 1), IS_SPLITS)


def inception_score(logits: Tensor, seed: int) -> tuple[float, float | None]:
    """The mean over splits, and the standard deviation if there are several."""
    order = np.random.RandomState(seed).permutation(len(logits))
    splits = inception_splits(len(logits))
    scores = []
    for split in range(splits):
        rows = order[split * len(order) // splits : (split + 1) * len(order) // splits]
        p = logits[torch.from_numpy(rows)].double().softmax(1)
        entropies = torch.special.entr(p.mean(0)).sum(), torch.special.entr(p).sum(1).mean()
        scores.append((entropies[0] - entropies[1]).exp().item())
    return float(np.mean(scores)), float(np.std(scores)) if splits > 1 else None


def neighbour_rank(count: int) -> int:
    return min(NEIGHBOUR, count - 1)


def precision_recall(fakes: Tensor, reals: Tensor) -> tuple[float, float]:
    """The share of fakes inside some real's ball, and of reals inside some fake's."""
    centre = reals.mean(0)  # distances by dot products lose digits far from the origin
    fakes, reals = fakes - centre, reals - centre
    fake_radii, real_radii = _radii(fakes), _radii(reals)
    precise, recalled, done = 0, torch.zeros_like(real_radii, dtype=torch.bool), 0
    for distances in _squared_distances(fakes, reals):
        precise += int((distances <= real_radii).any(1).sum())
        recalled |= (distances <= fake_radii[done : done + len(distances), None]).any(0)
        done += len(distances)
    return precise / len(fakes), int(recalled.sum()) / len(reals)


def _radii(x: Tensor) -> Tensor:
    """Squared. Each point is its own nearest neighbour, hence the one more."""
    rank = neighbour_rank(len(x)) + 1
    return torch.cat([d.topk(rank, largest=False).values[:, -1] for d in _squared_distances(x, x)])


def _squared_distances(a: Tensor, b: Tensor) -> Iterator[Tensor]:
    norms = torch.linalg.vector_norm(b, dim=1).square()
    for rows in a.split(max(BLOCK // len(b), 1)):
        yield torch.addmm(norms, rows, b.T, alpha=-2).add_(rows.square().sum(1, keepdim=True))
