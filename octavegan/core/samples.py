"""The array that `sample` returns, which a notebook shows as pictures."""

from collections.abc import Sequence
from typing import Any, Self, SupportsIndex

import numpy as np

from octavegan.storage.image_files import make_grid, png_bytes, scaled

MAX_SHOWN, MAX_SHOWN_PIXELS = 256, 2**22  # a notebook keeps what it shows in its own file
MIN_SHOWN_SIDE, SHOWN_WIDTH = 64, 1024


class Samples(np.ndarray):
    """uint8 [N, H, W, C]. Its slices display too, and arithmetic gives plain arrays and scalars."""

    seeds: Sequence[int | None] | None = None  # None for a latent; a slice does not know them
    _picture_shape: tuple[int, ...] | None = None

    @classmethod
    def of(cls, pictures: np.ndarray, seeds: Sequence[int | None] | None = None) -> Self:
        samples = pictures.view(cls)
        samples.seeds, samples._picture_shape = seeds, pictures.shape[1:]
        return samples

    def __array_finalize__(self, source: object) -> None:
        self._picture_shape = getattr(source, "_picture_shape", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = np.asarray(array)
        return plain[()] if return_scalar else plain

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """So that a pickle opens without octavegan."""
        return np.asarray(self).__reduce_ex__(protocol)

    def _repr_png_(self) -> bytes | None:
        if self.dtype != np.uint8 or self.shape[-3:] != self._picture_shape or not self.size:
            return None
        height, width, _ = self.shape[-3:]
        factor = -(-MIN_SHOWN_SIDE // max(height, width))
        count = min(max(MAX_SHOWN_PIXELS // (height * width * factor**2), 1), MAX_SHOWN)
        shown = np.asarray(self).reshape(-1, *self.shape[-3:])[:count]
        columns = min(max(SHOWN_WIDTH // (width * factor), 1), len(shown))
        return png_bytes(make_grid(scaled(shown, factor), columns))
