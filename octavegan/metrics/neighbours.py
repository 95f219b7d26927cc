"""Nearest neighbours in a stream of vectors, and the rule for what counts as a copy."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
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

    def at(self, columns: Tensor) -> "Neighbours":
        return Neighbours(*(part.gather(1, columns) for part in self))

    def closeness(self) -> Tensor:
        """The distance to the nearest image, as a share of that to the furthest one kept.

        A plain distance would accuse blurry pictures, which lie close to everything.
        """
        nearest, furthest = self.distances[:, 0], self.distances[:, -1]
        return torch.where(furthest > 0, nearest / furthest, 0)


def search(
    queries: Tensor, blocks: Iterable[Tensor], rank: int, own: Tensor, groups: Tensor
) -> Neighbours:
    """`queries` [Q, 2, D] come with their mirror images, and `blocks` are [images, crops, D].

    An image counts by its nearest crop, and the duplicates that share a value in `groups` count
    once, by the nearest of them. Query i never finds the image `own[i]`.
    """
    centre, seen = queries.mean((0, 1)), 0  # dot products lose digits far from the origin
    flat, found = (queries - centre).flatten(0, 1), list[Neighbours]()
    has_duplicates, groups = groups.bincount()[groups] > 1, groups.to(queries.device)
    for block in blocks:
        count, crops, _ = block.shape
        pairs = torch.cdist(flat, (block - centre).flatten(0, 1)).view(-1, 2, count, crops)
        distances, which = pairs.transpose(1, 2).flatten(2).min(2)  # [Q, images]
        images = torch.arange(seen, seen + count, device=block.device).expand_as(which)
        distances = distances.masked_fill(images == own[:, None], torch.inf)
        found.append(Neighbours(distances, images, which % crops, which >= crops))
        joined = Neighbours(*(torch.cat(parts, 1) for parts in zip(*found, strict=True)))
        # However its duplicates fall, the nearest `rank` groups lie within so many.
        enough = min(rank + int(has_duplicates[seen : seen + count].sum()), joined.images.shape[1])
        nearest, seen = (
            joined.at(joined.distances.topk(enough, largest=False).indices),
            seen + count,
        )
        found = [_one_of_each_group(nearest, groups, rank)]
    return Neighbours(*(part.cpu() for part in found[0]))


def _one_of_each_group(ordered: Neighbours, groups: Tensor, rank: int) -> Neighbours:
    by_group, places = groups[ordered.images].sort(dim=1, stable=True)
    repeats = F.pad(by_group[:, 1:] == by_group[:, :-1], (1, 0))
    distances = ordered.distances.masked_fill(repeats.scatter(1, places, repeats), torch.inf)
    return ordered._replace(distances=distances).at(distances.argsort(dim=1, stable=True)[:, :rank])


def copy_threshold(closeness_of_reals: Tensor) -> float:
    return max(COPY_SHARE * closeness_of_reals.median().item(), MIN_THRESHOLD)
