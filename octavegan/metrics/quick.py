"""A score that is cheap enough to take during training, and needs no pretrained network."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from octavegan.config import Size
from octavegan.metrics import swd
from octavegan.pyramids import GAUSSIAN, halvings
from octavegan.utils.ops import from_pixels

PATCHES, DIRECTIONS, THUMBNAIL_SIDE = 24, 96, 8
FEW_IMAGES = 50
DUPLICATE_SHARE = 0.02  # of the mean distance between reals
COLLAPSED_VARIETY = 0.25


class QuickStats(NamedTuple):
    """What the score keeps of a set of images, on the CPU."""

    thumbnails: Tensor  # [N, C, 64]
    patches: list[Tensor]  # [N·PATCHES, C, 49] for each band of detail

    @classmethod
    def of(cls, batches: Iterable[Tensor], size: Size) -> "QuickStats":
        """`batches` are uint8 [N, H, W, C]."""
        sizes, parts = halvings(size, THUMBNAIL_SIDE), []
        randoms = [np.random.default_rng(min(size)) for size in sizes[1:]]
        for pixels in batches:
            low, *bands = GAUSSIAN.laplacian(127.5 * from_pixels(pixels), sizes)
            patches = map(_patches, bands, randoms)
            thumbnails = F.adaptive_avg_pool2d(low.cpu(), THUMBNAIL_SIDE).flatten(2)
            parts.append(cls(thumbnails, list(patches)))
        return cls.joined(parts)

    @classmethod
    def joined(cls, parts: Iterable["QuickStats"]) -> "QuickStats":
        rows = [(part.thumbnails, *part.patches) for part in parts]
        thumbnails, *bands = map(torch.cat, zip(*rows, strict=True))
        return cls(thumbnails, bands)

    def distance(self, reals: "QuickStats") -> float:
        """Sliced Wasserstein distances ×1000, in units of the reals' own spread.

        Whole thumbnails see colour, layout and missing kinds of picture; patches see texture.
        """
        layout = _distance(self.thumbnails, reals.thumbnails)
        return 1000 * float(np.mean([layout, *map(_distance, self.patches, reals.patches)]))

    def variety(self, reals: "QuickStats", count: int) -> float:
        """How far samples lie from their nearest fellows, where the first `count` reals give 1.

        A handful of images may well be drawn exactly, and twice, so their mean distance serves.
        """
        if count < FEW_IMAGES:
            found, usual = (stats.thumbnails.std(0).mean().item() for stats in (self, reals))
        else:
            found = _spacing(self.thumbnails[:count], 0.0)
            usual = _spacing(reals.thumbnails[:count], DUPLICATE_SHARE)
        return found / usual if usual > 0.5 else 1.0  # the images themselves may be all alike


def _patches(band: Tensor, random: np.random.Generator) -> Tensor:
    return swd.random_patches(band, PATCHES, swd.PATCH_SIDE, random).cpu()


def _distance(fakes: Tensor, reals: Tensor) -> float:
    directions = swd.random_directions(DIRECTIONS, fakes[0].numel(), seed=0)
    return swd.sliced_distance(fakes, reals, directions) / max(reals.std().item(), 1.0)


def _spacing(thumbnails: Tensor, duplicate_share: float) -> float:
    """The mean distance to the nearest other that is no duplicate."""
    distances = torch.cdist(vectors := thumbnails.flatten(1).double(), vectors)
    distances[distances < duplicate_share * distances.mean()] = torch.inf
    return distances.fill_diagonal_(torch.inf).amin(1).nan_to_num(posinf=0).mean().item()
