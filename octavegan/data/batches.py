"""Batches in an order that depends only on the seed and the number of images seen."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from octavegan.data.view import View
from octavegan.ops import halve_size
from octavegan.rng import derive_seed

HOST_BYTES = 2 * 2**30  # what may be kept in main memory, which a Mac's GPU shares
GPU_SHARE = 0.25  # of a GPU's memory
BLOCK = 4096  # a small set's epochs are shuffled several at a time, about this many images


class Batches:
    """Serves `pixels`, which are often memory-mapped, box-averaged by any of `shrinks`.

    The first time an image is used, it is kept on the device at every size whose whole set fits
    there. So nothing waits for an upload at the start, and later epochs and stages do not touch
    the host. Sizes that do not fit are read from the map for every batch.
    """

    def __init__(
        self,
        pixels: View,
        labels: np.ndarray,
        shrinks: Iterable[int],
        seed: int,
        device: torch.device,
    ) -> None:
        self.pixels, self.seed, self.device = pixels, seed, device
        self._labels = torch.tensor(labels, dtype=torch.int64, device=device)
        self._kept: dict[int, Tensor] = {}
        self._is_kept = np.zeros(len(pixels), bool)
        room = _room(device)
        for shrink in sorted(set(shrinks), reverse=True):
            room -= math.prod(pixels.shape) // shrink**2
            if room >= 0:
                shape = (len(pixels), *self.shape(shrink))
                self._kept[shrink] = torch.empty(shape, dtype=torch.uint8, device=device)
        self._blocks: dict[str, tuple[int, np.ndarray]] = {}  # the latest of each stream

    def shape(self, shrink: int) -> tuple[int, int, int]:
        _, height, width, channels = self.pixels.shape
        return height // shrink, width // shrink, channels

    def fill(self, seen: int, shrink: int, pixels: Tensor, labels: Tensor, extras: int = 0) -> None:
        """Writes the images that follow the first `seen` into `pixels` and `labels`.

        The last `extras` of them come from an order of their own.
        """
        if not len(pixels):
            return
        reals = len(pixels) - extras
        rows = self.rows(seen, reals)
        if extras:
            rows = np.append(rows, self.rows(seen * extras // reals, extras, "extras"))
        index = self._upload(rows)
        torch.index_select(self._labels, 0, index, out=labels)
        if shrink not in self._kept:
            pixels.copy_(self._read(rows, [shrink])[shrink])
            return
        new = np.unique(rows[~self._is_kept[rows]])
        if len(new):
            new_index = self._upload(new)
            for each, images in self._read(new, self._kept).items():
                self._kept[each][new_index] = images
            self._is_kept[new] = True
        torch.index_select(self._kept[shrink], 0, index, out=pixels)

    def rows(self, seen: int, count: int, stream: str = "order") -> np.ndarray:
        """A stretch of an endless chain of shuffled epochs. A batch may span several."""
        epochs = max(BLOCK // len(self.pixels), 1)
        parts = []
        while count:
            block, offset = divmod(seen, epochs * len(self.pixels))
            if stream not in self._blocks or self._blocks[stream][0] != block:
                random = np.random.default_rng(derive_seed(self.seed, stream, block))
                ordered = np.tile(np.arange(len(self.pixels)), (epochs, 1))
                self._blocks[stream] = (block, random.permuted(ordered, axis=1).ravel())
            parts.append(self._blocks[stream][1][offset : offset + count])
            seen, count = seen + len(parts[-1]), count - len(parts[-1])
        return np.concatenate(parts)

    def _read(self, rows: np.ndarray, shrinks: Iterable[int]) -> dict[int, Tensor]:
        means, reached = self._upload(self.pixels[rows]).permute(0, 3, 1, 2), 1
        found = {}
        for shrink in sorted(shrinks):
            while reached < shrink:  # unrounded, so each size is exact whichever others are kept
                means, reached = halve_size(means.float()), 2 * reached
            rounded = means.round().to(torch.uint8) if shrink > 1 else means
            found[shrink] = rounded.permute(0, 2, 3, 1)
        return found

    def _upload(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":  # from pinned memory, the host need not wait for the GPU
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)


def _room(device: torch.device) -> float:
    if device.type == "cuda":
        return GPU_SHARE * torch.cuda.get_device_properties(device).total_memory
    return HOST_BYTES
