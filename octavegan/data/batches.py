"""Batches in an order that depends only on the seed and the number of images seen."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from octavegan.rng import derive_seed

HOST_BYTES = 2 * 2**30  # what may be kept in main memory, which a Mac's GPU shares
GPU_SHARE = 0.25  # of a GPU's memory
BLOCK = 4096  # a small set's epochs are shuffled several at a time, about this many images


class Batches:
    """Serves `pixels` (uint8 [N, H, W, C], usually memory-mapped), box-averaged by `shrink`.

    If the set fits on the device, each image stays there once it has been used, so nothing
    waits for an upload at the start and later epochs never touch the host. Otherwise every
    batch is read from the map.
    """

    def __init__(
        self, pixels: np.ndarray, labels: np.ndarray, shrink: int, seed: int, device: torch.device
    ) -> None:
        self.pixels, self.shrink, self.seed, self.device = pixels, shrink, seed, device
        count, height, width, channels = pixels.shape
        self.shape = (height // shrink, width // shrink, channels)
        self._labels = torch.tensor(labels, dtype=torch.int64, device=device)
        self._kept: Tensor | None = None
        self._is_kept = np.zeros(count, bool)
        if pixels.size // shrink**2 <= _room(device):
            self._kept = torch.empty((count, *self.shape), dtype=torch.uint8, device=device)
        self._block = (-1, np.empty(0, np.int64))

    def fill(self, seen: int, pixels: Tensor, labels: Tensor) -> None:
        """Writes the images that follow the first `seen` into `pixels` and `labels`."""
        if not len(pixels):
            return
        rows = self.rows(seen, len(pixels))
        index = self._upload(rows)
        torch.index_select(self._labels, 0, index, out=labels)
        if self._kept is None:
            pixels.copy_(self._read(rows))
            return
        new = rows[~self._is_kept[rows]]
        if len(new):
            new = np.unique(new)
            self._kept[self._upload(new)] = self._read(new)
            self._is_kept[new] = True
        torch.index_select(self._kept, 0, index, out=pixels)

    def rows(self, seen: int, count: int) -> np.ndarray:
        """A stretch of an endless chain of shuffled epochs. A batch may span several."""
        epochs = max(BLOCK // len(self.pixels), 1)
        parts = []
        while count:
            block, offset = divmod(seen, epochs * len(self.pixels))
            if block != self._block[0]:
                random = np.random.default_rng(derive_seed(self.seed, "order", block))
                ordered = np.tile(np.arange(len(self.pixels)), (epochs, 1))
                self._block = (block, random.permuted(ordered, axis=1).ravel())
            parts.append(self._block[1][offset : offset + count])
            seen, count = seen + len(parts[-1]), count - len(parts[-1])
        return np.concatenate(parts)

    def _read(self, rows: np.ndarray) -> Tensor:
        pixels = self._upload(np.asarray(self.pixels[rows]))
        if self.shrink == 1:
            return pixels
        means = F.avg_pool2d(pixels.permute(0, 3, 1, 2).float(), self.shrink)
        return means.round().to(torch.uint8).permute(0, 2, 3, 1)

    def _upload(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":  # from pinned memory, the host need not wait for the GPU
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)


def _room(device: torch.device) -> float:
    if device.type == "cuda":
        return GPU_SHARE * torch.cuda.get_device_properties(device).total_memory
    return HOST_BYTES
