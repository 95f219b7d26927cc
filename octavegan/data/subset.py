"""Some of a set's images, cropped, without a copy of any."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from octavegan.config import Size
from octavegan.data.rows import RowFile


@dataclass(frozen=True)
class Subset:
    """Reads like an array of uint8 pictures [N, H, W, C]."""

    pixels: np.ndarray
    rows: np.ndarray  # [N]: the image that each picture is cut from
    origins: np.ndarray  # [N, 2]: its top and left there
    size: Size
    file: RowFile | None = None  # that `pixels` maps
    is_cropped_at_random: bool = False  # in training; all else sees `origins`

    @classmethod
    def of(
        cls,
        pixels: np.ndarray,
        rows: np.ndarray | None = None,
        crop: Size | None = None,
        corners: bool = False,
        file: RowFile | None = None,
    ) -> Self:
        """The centre of each image in `rows`, or its four corners."""
        rows = np.arange(len(pixels)) if rows is None else rows
        size = crop or Size(pixels.shape[2], pixels.shape[1])
        down, across = pixels.shape[1] - size.height, pixels.shape[2] - size.width
        origins = [(down // 2, across // 2)]
        if corners:
            origins = sorted({(top, left) for top in (0, down) for left in (0, across)})
        cuts = np.tile(np.array(origins, np.int16), (len(rows), 1))
        return cls(pixels, rows.repeat(len(origins)), cuts, size, file)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.rows), self.size.height, self.size.width, self.pixels.shape[3]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: np.ndarray | slice) -> np.ndarray:
        return self._cropped(index, self.origins[index])

    def random_crops(self, index: np.ndarray, seed: int) -> np.ndarray:
        slack = np.subtract(self.pixels.shape[1:3], self.shape[1:3])
        origins = np.random.default_rng(seed).integers(slack, size=(len(index), 2), endpoint=True)
        return self._cropped(index, origins)

    def _cropped(self, index: np.ndarray | slice, origins: np.ndarray) -> np.ndarray:
        rows, channels = self.rows[index], self.pixels.shape[3]
        images = self.file.read(rows)[..., :channels] if self.file else self.pixels[rows]
        if self.shape[1:] == images.shape[1:]:
            return np.ascontiguousarray(images)
        windows = sliding_window_view(images, self.shape[1:], (1, 2, 3))
        # [N, top, left, 1, H, W, C]
        return np.asarray(windows[np.arange(len(rows)), *origins.T, 0])

    def distinct(self) -> np.ndarray:
        """One picture of each image, in the order of `spread`."""
        spread = self.fixed_permutation(len(self))
        return spread[np.sort(np.unique(self.rows[spread], return_index=True)[1])]

    def fixed_permutation(self, count: int) -> np.ndarray:
        """The indices of up to `count` pictures, in a fixed order that ignores their classes."""
        return np.random.RandomState(0).permutation(len(self))[:count]
