"""Samples as one image, with real ones above if asked."""

import math
from collections.abc import Mapping

import numpy as np
from PIL import Image

from octavegan.config import Size
from octavegan.core.image_spec import ImageSpec
from octavegan.data.subset import Subset
from octavegan.errors import InputError, require_range
from octavegan.evaluation.sources import prepared_like
from octavegan.inference.models import AnyModel, opened
from octavegan.storage.image_files import GAP, make_grid, table, to_image
from octavegan.utils.arguments import checked, described

MAX_COLUMNS = 10_000


@checked
def grid(
    pictures: np.ndarray | Mapping[str, np.ndarray],
    *,
    columns: int | None = None,
    beside: object = None,
    model: AnyModel | None = None,
) -> Image.Image:
    """Samples, or the columns of `levels`, as one image, which a notebook displays.

    `beside` is any data, and gives a row of real images above. With a `model`, they are read
    as its training images were.
    """
    if isinstance(pictures, Mapping):
        for column in pictures.values():
            _require_pictures(column)
        if len({len(column) for column in pictures.values()}) != 1:
            raise InputError("Give `pictures` as `levels` does: columns that are equally long.")
        return table({str(caption): column for caption, column in pictures.items()})
    _require_pictures(pictures)
    if columns is not None:
        require_range("columns", columns, 1, MAX_COLUMNS)
    _, height, width, channels = pictures.shape
    reading = {} if model is None else opened(model, "cpu").image_spec.reading
    wanted = ImageSpec(size=Size(width, height), channels=channels, reading=reading)
    return to_image(sheet(pictures, columns, reals_like(wanted, beside)))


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


def sheet(pictures: np.ndarray, columns: int | None, reals: Subset | None) -> np.ndarray:
    columns = columns or math.ceil(math.sqrt(len(pictures)))
    samples = make_grid(pictures, columns)
    if reals is None:
        return samples
    row = make_grid(reals[reals.fixed_permutation(columns)], columns)
    return np.concatenate([row, np.full((4 * GAP, *row.shape[1:]), 255, np.uint8), samples])
