"""Batches in an order that depends only on the seed and the number of images seen."""

import math
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from octavegan.data.rows import READERS
from octavegan.data.subset import Subset
from octavegan.distributed.group import SINGLE_PROCESS, ProcessGroup
from octavegan.utils.ops import downsample2x
from octavegan.utils.rng import derive_seed

HOST_BYTES = 64 * 2**20  # of main memory; the system's file cache serves the rest as well
GPU_SHARE = 0.25  # of a GPU's memory
BLOCK = 4096  # a small set's epochs are shuffled several at a time, about this many images
AHEAD_BATCHES = 16
AHEAD_FROM_BYTES = 256 * 2**20  # a smaller file is soon in memory anyway


class BatchLoader:
    """Serves `pixels`, box-averaged by any of `downscales`.

    The first time an image is used, it is kept on the device at every size whose whole set fits
    there. So nothing waits for an upload at the start, and later epochs and stages do not touch
    the host. Sizes that do not fit are read for every batch, and threads fetch those images from
    the disk some batches ahead. Each rank gets every n-th image of each batch.
    """

    def __init__(
        self,
        pixels: Subset,
        labels: np.ndarray,
        downscales: Iterable[int],
        seed: int,
        device: torch.device,
        ranks: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self.pixels, self.seed, self.device, self.ranks = pixels, seed, device, ranks
        self._labels = torch.tensor(labels, dtype=torch.int64, device=device)
        self._kept: dict[int, Tensor] = {}
        self._is_kept = np.zeros(len(pixels), bool)
        room = 0 if pixels.is_cropped_at_random else _room(device)
        for downscale in sorted(set(downscales), reverse=True):
            room -= math.prod(pixels.shape) // downscale**2
            if room >= 0:
                shape = (len(pixels), *self.shape(downscale))
                self._kept[downscale] = torch.empty(shape, dtype=torch.uint8, device=device)
        self._block = lru_cache(4)(partial(_shuffled, len(pixels), seed))  # two of each stream
        self._readers = ThreadPoolExecutor(READERS - 1)
        self._ahead: dict[str, dict[int, Future[None]]] = defaultdict(dict)  # by the first image

    def shape(self, downscale: int) -> tuple[int, int, int]:
        _, height, width, channels = self.pixels.shape
        return height // downscale, width // downscale, channels

    def fill(
        self, seen: int, downscale: int, pixels: Tensor, labels: Tensor, condition_images: int = 0
    ) -> None:
        """Writes the images that follow the first `seen` into `pixels` and `labels`.

        The last `condition_images` of them come from an order of their own.
        """
        if not len(pixels):
            return
        reals = len(pixels) - condition_images
        rows = self._own_rows("order", seen, reals, downscale)
        if condition_images:
            rows = np.append(
                rows,
                self._own_rows(
                    "extras", seen * condition_images // reals, condition_images, downscale
                ),
            )
        index = self._upload(rows)
        torch.index_select(self._labels, 0, index, out=labels)
        if downscale not in self._kept:
            pixels.copy_(self._downscaled(self._read(rows, seen), [downscale])[downscale])
            return
        new = np.unique(rows[~self._is_kept[rows]])
        if len(new):
            new_index = self._upload(new)
            for each, images in self._downscaled(self.pixels[new], self._kept).items():
                self._kept[each][new_index] = images
            self._is_kept[new] = True
        torch.index_select(self._kept[downscale], 0, index, out=pixels)

    def rows(self, seen: int, count: int, stream: str = "order") -> np.ndarray:
        """A stretch of an endless chain of shuffled epochs. A batch may span several."""
        parts = []
        while count:
            block, offset = divmod(seen, _epochs(len(self.pixels)) * len(self.pixels))
            parts.append(self._block(stream, block)[offset : offset + count])
            seen, count = seen + len(parts[-1]), count - len(parts[-1])
        return np.concatenate(parts)

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)

    def _own_rows(self, stream: str, seen: int, count: int, downscale: int) -> np.ndarray:
        whole, file, ahead = count * self.ranks.world_size, self.pixels.file, self._ahead[stream]

        def own(start: int) -> np.ndarray:
            return self.rows(start, whole, stream)[self.ranks.rank :: self.ranks.world_size]

        if file and file.bytes >= AHEAD_FROM_BYTES:
            starts = range(seen + whole, seen + (AHEAD_BATCHES + 1) * whole, whole)
            for passed in [start for start in ahead if start not in starts]:
                ahead.pop(passed).cancel()
            for start in (start for start in starts if start not in ahead):
                rows = own(start)
                unkept = rows[~self._is_kept[rows]] if downscale in self._kept else rows
                ahead[start] = self._readers.submit(file.warm, self.pixels.rows[unkept])
        return own(seen)

    def _read(self, rows: np.ndarray, seen: int) -> np.ndarray:
        if not self.pixels.is_cropped_at_random:
            return self.pixels[rows]
        return self.pixels.random_crops(rows, derive_seed(self.seed, "crop", seen, self.ranks.rank))

    def _downscaled(self, images: np.ndarray, downscales: Iterable[int]) -> dict[int, Tensor]:
        means, reached = self._upload(images).permute(0, 3, 1, 2), 1
        found = {}
        for downscale in sorted(downscales):
            while reached < downscale:  # unrounded, so each size is exact whichever others are kept
                means, reached = downsample2x(means.float()), 2 * reached
            rounded = means.round().to(torch.uint8) if downscale > 1 else means
            found[downscale] = rounded.permute(0, 2, 3, 1)
        return found

    def _upload(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":  # from pinned memory, the host need not wait for the GPU
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)


def _epochs(images: int) -> int:
    return max(BLOCK // images, 1)


def _shuffled(images: int, seed: int, stream: str, block: int) -> np.ndarray:
    ordered = np.tile(np.arange(images), (_epochs(images), 1))
    return np.random.default_rng(derive_seed(seed, stream, block)).permuted(ordered, axis=1).ravel()


def _room(device: torch.device) -> float:
    if device.type == "cuda":
        return GPU_SHARE * torch.cuda.get_device_properties(device).total_memory
    return HOST_BYTES
