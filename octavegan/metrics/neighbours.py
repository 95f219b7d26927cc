"""Nearest neighbours in a stream of vectors, and the rule for what counts as a copy."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

RANK = 10
COPY_SHARE = 2 / 3  # of the typical real's closeness
MIN_THRESHOLD = 0.3  # for sets in which most images have a duplicate


class Neighbours(NamedTuple):
    """Each is [queries, rank], from the nearest."""

    distances: Tensor
    images: Tensor
    crops: Tensor
    mirrored: Tensor

    def closeness(self) -> Tensor:
        """The distance to the nearest image, as a share of that to the furthest one kept.

        A plain distance would accuse blurry pictures, which lie close to everything.
        """
        nearest, furthest = self.distances[:, 0], self.distances[:, -1]
        return torch.where(furthest > 0, nearest / furthest, 0)


def search(queries: Tensor, blocks: Iterable[Tensor], rank: int, own: Tensor) -> Neighbours:
    """`queries` [Q, 2, D] come with their mirror images, and `blocks` are [images, crops, D].

    An image counts once, by its nearest crop. Query i never finds the image `own[i]`.
    """
    centre, seen = queries.mean((0, 1)), 0  # dot products lose digits far from the origin
    flat, found = (queries - centre).flatten(0, 1), []
    for block in blocks:
        count, crops, _ = block.shape
        pairs = torch.cdist(flat, (block - centre).flatten(0, 1)).view(-1, 2, count, crops)
        distances, which = pairs.transpose(1, 2).flatten(2).min(2)  # [Q, images]
        images = torch.arange(seen, seen + count, device=block.device).expand_as(which)
        distances = distances.masked_fill(images == own[:, None], torch.inf)
        found.append(Neighbours(distances, images, which % crops, which >= crops))
        joined = [torch.cat(parts, 1) for parts in zip(*found, strict=True)]
        best = joined[0].topk(min(rank, seen := seen + count), largest=False).indices
        found = [Neighbours(*(part.gather(1, best) for part in joined))]
    return Neighbours(*(part.cpu() for part in found[0]))


def copy_threshold(closeness_of_reals: Tensor) -> float:
    return max(COPY_SHARE * closeness_of_reals.median().item(), MIN_THRESHOLD)
