"""Pictures that repeat another: saved again, or mirrored."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from octavegan.config import Size
from octavegan.data.subset import Subset
from octavegan.pyramids import TRAINING
from octavegan.utils.ops import from_pixels

# Two pictures are one if they lie nearer than this share of the usual distance, or than this
# root mean square of pixels in [−1, 1].
DUPLICATE_SHARE, DUPLICATE_RMS = 0.1, 0.02
BLOCK = 512
COMPARED = Size(16, 16)
SURVEYED, COMPONENTS = 2048, 16
BATCH, BATCH_PIXELS = 32, 2**21


def in_batches(images: Subset, rows: np.ndarray) -> list[np.ndarray]:
    step = min(max(BATCH_PIXELS // math.prod(images.size), 1), BATCH)
    return np.split(rows, range(step, len(rows), step))


def thumbnails_of(images: Subset, rows: np.ndarray) -> Tensor:
    batches = (from_pixels(torch.tensor(images[batch])) for batch in in_batches(images, rows))
    return torch.cat([TRAINING.down(batch, COMPARED) for batch in batches])


def reach_of(thumbnails: Tensor) -> float:
    """The distance under which two pictures of such a set are one."""
    usual = (2 * thumbnails.flatten(1).var(0, correction=0).sum()).sqrt().item()
    return max(DUPLICATE_SHARE * usual, DUPLICATE_RMS * thumbnails[0].numel() ** 0.5)


def are_duplicates(a: Tensor, b: Tensor, reach: float) -> Tensor:
    """[len(a), len(b)], of thumbnails [N, C, H, W]."""
    plain, mirrored = (torch.cdist(view.flatten(1), b.flatten(1)) for view in (a, a.flip(3)))
    return plain.minimum(mirrored) < reach


def first_duplicates(thumbnails: Tensor) -> Tensor:
    """For each, the index of the first that it repeats. The time grows with N²."""
    reach, firsts = reach_of(thumbnails), torch.arange(len(thumbnails))
    is_first = torch.ones(len(thumbnails), dtype=torch.bool)
    for block in torch.arange(len(thumbnails)).split(BLOCK):
        near = are_duplicates(thumbnails[block], thumbnails[: block[-1] + 1], reach)
        for index, row in zip(block.tolist(), near, strict=True):
            if len(found := (row[:index] & is_first[:index]).nonzero()):
                firsts[index], is_first[index] = found[0, 0], False
    return firsts


def duplicate_groups(images: Subset) -> np.ndarray:
    """As `first_duplicates`, for a set of any size.

    A projection only shortens distances, so a tree over a few components finds every candidate.
    """

    def symmetric(thumbnails: Tensor) -> Tensor:
        return (thumbnails + thumbnails.flip(3)).flatten(1) / 2

    firsts, some = np.arange(len(images)), thumbnails_of(images, images.fixed_permutation(SURVEYED))
    reach, axes = reach_of(some), torch.linalg.eigh(symmetric(some).T.cov(correction=0))[1]
    blocks = np.split(firsts, range(SURVEYED, len(firsts), SURVEYED))
    points = torch.cat(
        [symmetric(thumbnails_of(images, b)) @ axes[:, -COMPONENTS:] for b in blocks]
    )
    tree = KDTree(points.numpy())
    for row in np.flatnonzero(tree.query(tree.data, [2], distance_upper_bound=reach)[0] < reach):
        if firsts[row] == row:
            near = np.array(tree.query_ball_point(tree.data[row], reach))
            if len(near := near[(near > row) & (firsts[near] == near)]):
                pair = thumbnails_of(images, np.array([row])), thumbnails_of(images, near)
                firsts[near[are_duplicates(*pair, reach)[0].numpy()]] = row
    return firsts
