"""Samples as one image, with real ones above if asked."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from octavegan.config import Size
from octavegan.core.image_spec import ImageSpec
from octavegan.core.samples import Samples
from octavegan.data.subset import Subset
from octavegan.errors import InputError, require_range
from octavegan.evaluation.sources import prepared_like
from octavegan.inference.models import AnyModel, opened
from octavegan.storage.image_files import (
    GAP,
    captioned,
    captioned_size,
    make_grid,
    require_room,
    scaled,
    table,
    to_image,
)
from octavegan.utils.arguments import checked, described

MAX_COLUMNS, MAX_GAP, MAX_SCALE = 10_000, 1000, 64


@dataclass(frozen=True)
class Layout:
    columns: int | None = None  # by default, as near to a square as it goes
    gap: int = GAP
    scale: int = 1

    def __post_init__(self) -> None:
        if self.columns is not None:
            require_range("--columns", self.columns, 1, MAX_COLUMNS)
        require_range("--gap", self.gap, 0, MAX_GAP)
        require_range("--scale", self.scale, 1, MAX_SCALE)

    def across(self, count: int) -> int:
        return self.columns or math.ceil(math.sqrt(count))

    def enlarged(self, size: Size) -> Size:
        return Size(size.width * self.scale, size.height * self.scale)

    def require_room(
        self, count: int, size: Size, remedy: str, captions: Sequence[str] | None = None
    ) -> None:
        cell = captioned_size(self.enlarged(size), captions) if captions else self.enlarged(size)
        cells = math.ceil(count / self.across(count)) * self.across(count)
        require_room(cells, Size(cell.width + self.gap, cell.height + self.gap), remedy)

    def sheet(
        self,
        pictures: np.ndarray,
        captions: Sequence[str] | None = None,
        reals: Subset | None = None,
    ) -> np.ndarray:
        count, height, width, _ = pictures.shape

        def laid_out(some: np.ndarray, texts: Sequence[str]) -> np.ndarray:
            cells = scaled(some, self.scale)
            if captions:
                cell = captioned_size(self.enlarged(Size(width, height)), captions)
                cells = captioned(cells, texts, cell)
            return make_grid(cells, self.across(count), self.gap)

        samples = laid_out(pictures, captions or [])
        if reals is None:
            return samples
        chosen = reals[reals.fixed_permutation(self.across(count))]
        row = laid_out(chosen, [""] * len(chosen))
        space = np.full((max(4 * GAP, 2 * self.gap), *row.shape[1:]), 255, np.uint8)
        return np.concatenate([row, space, samples])


@checked
def grid(
    pictures: np.ndarray | Mapping[str, np.ndarray],
    *,
    columns: int | None = None,
    gap: int = GAP,
    scale: int = 1,
    captions: bool | Iterable[object] = False,
    beside: object = None,
    model: AnyModel | None = None,
) -> Image.Image:
    """Samples, or the columns of `levels`, as one image, which a notebook displays.

    `beside` is any data, and gives a row of real images above. With a `model`, they are read
    as its training images were. `captions` is True for the seeds, or a text for each picture.
    """
    layout = Layout(columns, gap, scale)
    if isinstance(pictures, Mapping):
        if (gap, scale) != (GAP, 1):
            raise InputError("The columns of `levels` have a fixed layout. Drop `gap` and `scale`.")
        for column in pictures.values():
            _require_pictures(column)
        if len({len(column) for column in pictures.values()}) != 1:
            raise InputError("Give `pictures` as `levels` does: columns that are equally long.")
        return table({str(caption): column for caption, column in pictures.items()})
    _require_pictures(pictures)
    count, height, width, channels = pictures.shape
    texts = _captions(pictures, captions)
    layout.require_room(count, Size(width, height), "Give fewer, or a smaller `scale`.", texts)
    reading = {} if model is None else opened(model, "cpu").image_spec.reading
    wanted = ImageSpec(size=Size(width, height), channels=channels, reading=reading)
    return to_image(layout.sheet(pictures, texts, reals_like(wanted, beside)))


def seed_captions(seeds: Iterable[object]) -> list[str]:
    return [str(seed) if isinstance(seed, int) else "latent" for seed in seeds]


def _captions(pictures: np.ndarray, captions: bool | Iterable[object]) -> list[str] | None:
    if isinstance(captions, Iterable):
        if len(texts := list(map(str, captions))) != len(pictures):
            raise InputError(f"Give one of `captions` for each of the {len(pictures):,} pictures.")
        return texts
    if not captions:
        return None
    if not isinstance(pictures, Samples) or pictures.seeds is None:
        raise InputError("Only what `sample` returns knows its seeds. Give `captions` as a list.")
    return seed_captions(pictures.seeds)


def _require_pictures(pictures: np.ndarray) -> None:
    is_pixels = isinstance(pictures, np.ndarray) and pictures.dtype == np.uint8
    if not (is_pixels and pictures.ndim == 4 and pictures.size and pictures.shape[3] <= 4):
        raise InputError(
            "Give `pictures` as `sample` does: a uint8 array [N, H, W, C], "
            f"and not {described(pictures)}."
        )


def reals_like(pictures: ImageSpec, data: object, class_name: str | None = None) -> Subset | None:
    """Those of the class, if the data has it."""
    if data is None:
        return None
    dataset = prepared_like(pictures, data)
    rows = [row for row, name in enumerate(dataset.manifest.classes) if name == class_name]
    return dataset.view(np.array(rows) if class_name and rows else None)
