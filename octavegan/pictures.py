"""uint8 pictures [N, H, W, C] as grids and as files."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from octavegan.files import replacing
from octavegan.parallel import in_parallel

GAP = 2  # white pixels between a grid's pictures


def to_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def grid(pictures: np.ndarray, columns: int | None = None) -> np.ndarray:
    """Lays pictures out row by row, as near to a square as they go. Returns [H, W, C]."""
    count, height, width, channels = pictures.shape
    columns = columns or math.ceil(math.sqrt(count))
    rows, down, across = math.ceil(count / columns), height + GAP, width + GAP
    sheet = np.full((rows * down - GAP, columns * across - GAP, channels), 255, np.uint8)
    for index, picture in enumerate(pictures):
        top, left = index // columns * down, index % columns * across
        sheet[top : top + height, left : left + width] = picture
    return sheet


def write_sheet(path: Path, sheet: np.ndarray, format: str = "PNG") -> None:
    """Writes one picture [H, W, C], whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        to_image(sheet).save(scratch, format, quality=95, compress_level=3)


def write_pngs(named: Iterable[tuple[Path, np.ndarray]]) -> Iterator[None]:
    """Encodes in parallel while `named` is still being produced. Yields once per file."""

    def write(item: tuple[Path, np.ndarray]) -> None:
        path, pixels = item
        path.parent.mkdir(parents=True, exist_ok=True)
        to_image(pixels).save(path, "PNG", compress_level=3)

    return in_parallel(write, named)
