"""uint8 pictures [N, H, W, C] as grids and as files."""

import base64
import io
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from octavegan.config import Size
from octavegan.errors import InputError
from octavegan.storage.marks import SOFTWARE, save_options
from octavegan.utils.files import atomic_write
from octavegan.utils.parallel import in_parallel

FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}
MAX_PIXELS = 250_000_000  # of a sheet, or of anything else that is put together in memory
MAX_SIDES = {"WEBP": 16_383, "JPEG": 65_500}
GAP = 2  # white pixels between a grid's pictures
CAPTION, MIN_CELL_WIDTH = 18, 96  # pixels, to hold a line of text
FONT_SIZE = 11
# On photographs this is as small as a full search for repeats, and far quicker.
QUICK_PNG: dict[str, Any] = {"compress_level": 1, "compress_type": zlib.Z_RLE}


def to_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def flattened(pixels: np.ndarray) -> np.ndarray:
    """Any transparency in [..., C], laid on white."""
    if pixels.shape[-1] < 4:
        return pixels
    return 255 - ((255 - pixels[..., :3]) * (pixels[..., 3:] / np.float32(255))).round().astype(
        np.uint8
    )


def make_grid(pictures: np.ndarray, columns: int | None = None, gap: int = GAP) -> np.ndarray:
    """Lays pictures out row by row, as near to a square as they go. Returns [H, W, C]."""
    count, height, width, channels = pictures.shape
    columns = columns or math.ceil(math.sqrt(count))
    rows, down, across = math.ceil(count / columns), height + gap, width + gap
    sheet = np.full((rows * down - gap, columns * across - gap, channels), 255, np.uint8)
    for index, picture in enumerate(pictures):
        top, left = index // columns * down, index % columns * across
        sheet[top : top + height, left : left + width] = picture
    return sheet


def scaled(pixels: np.ndarray, factor: int) -> np.ndarray:
    """[..., H, W, C] with each pixel repeated."""
    return pixels if factor == 1 else pixels.repeat(factor, -2).repeat(factor, -3)


def captioned(pictures: np.ndarray, captions: Sequence[str], cell: Size) -> np.ndarray:
    """Each picture above its line of text, in a white `cell` of `captioned_size`."""
    count, height, width, channels = pictures.shape
    font = ImageFont.load_default(FONT_SIZE)
    cells = np.full((count, cell.height, cell.width, channels), 255, np.uint8)
    left = (cell.width - width) // 2
    cells[:, :height, left : left + width] = pictures
    for pixels, caption in zip(cells, captions, strict=True):
        line = Image.new("L", (cell.width, CAPTION), 255)
        ImageDraw.Draw(line).text((cell.width / 2, CAPTION / 2), caption, 0, font, "mm")
        pixels[height:, :, :3] = np.asarray(line)[..., None]
    return cells


def captioned_size(size: Size, captions: Sequence[str]) -> Size:
    """With margins, if a caption is wider than the picture."""
    longest = ImageFont.load_default(FONT_SIZE).getlength(max(captions, key=len))
    return Size(max(size.width, math.ceil(longest) + 4), size.height + CAPTION)


def enlarged(image: Image.Image, size: Size) -> Image.Image:
    """Pixels stay square-edged, so that what a level lacks is plain to see."""
    return image.resize(size, Image.Resampling.NEAREST)


def table(columns: Mapping[str, np.ndarray]) -> Image.Image:
    """Captioned columns of pictures, all shown at one size."""
    rows, height, width, _ = list(columns.values())[-1].shape
    cell = table_cell(Size(width, height))
    down, across = cell.height + GAP, cell.width + GAP
    sheet = Image.new("RGB", (len(columns) * across - GAP, CAPTION + rows * down - GAP), "white")
    for index, (caption, pictures) in enumerate(columns.items()):
        centre = (index * across + cell.width / 2, CAPTION / 2)
        ImageDraw.Draw(sheet).text(centre, caption, "black", anchor="mm", font_size=FONT_SIZE)
        for row, picture in enumerate(pictures):
            sheet.paste(
                enlarged(to_image(flattened(picture)), cell), (index * across, CAPTION + row * down)
            )
    return sheet


def table_cell(size: Size) -> Size:
    factor = math.ceil(MIN_CELL_WIDTH / size.width)
    return Size(size.width * factor, size.height * factor)


def require_room(count: int, size: Size, remedy: str) -> None:
    if count * size.width * size.height > MAX_PIXELS:
        raise InputError(
            f"{count:,} pictures come to over {MAX_PIXELS // 10**6} megapixels. {remedy}"
        )


def write_image(
    path: Path, sheet: np.ndarray | Image.Image, mark: str = SOFTWARE, lossless: bool = False
) -> None:
    """Writes one picture [H, W, C], whole or not at all. A `lossless` JPEG is only nearly so."""
    format = FORMATS[path.suffix.lower()]
    if isinstance(sheet, np.ndarray):
        sheet = to_image(flattened(sheet) if format == "JPEG" else sheet)
    if max(sheet.size) > (limit := MAX_SIDES.get(format, math.inf)):
        raise InputError(f"{format} holds at most {limit:,} pixels a side. Write a .png instead.")
    options = {"quality": 95, "compress_level": 3} | save_options(format, mark)
    if lossless:
        options |= {"quality": 100, "subsampling": 0} if format == "JPEG" else {"lossless": True}
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as scratch:
        sheet.save(scratch, format, **options)


def write_pngs(files: Iterable[tuple[Path, np.ndarray, str]]) -> Iterator[None]:
    """Encodes pixels and their mark in parallel, as they are produced. Yields once per file."""

    def write(file: tuple[Path, np.ndarray, str]) -> None:
        path, pixels, mark = file
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path, sync=False) as scratch:
            scratch.write_bytes(png_bytes(pixels, mark))

    return in_parallel(write, files)


def png_bytes(pixels: np.ndarray, mark: str = SOFTWARE) -> bytes:
    to_image(pixels).save(file := io.BytesIO(), "PNG", **QUICK_PNG, **save_options("PNG", mark))
    return file.getvalue()


def png_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
