"""Pictures that repeat another: saved again, or mirrored."""

import math

import numpy as np
import torch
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
