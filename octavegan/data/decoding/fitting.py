"""Turning an image upright, and scaling it to the training size."""

import numpy as np
from PIL import Image

from octavegan.config import Size

TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
QUARTER_TURNS = {TURNS[orientation] for orientation in (5, 6, 7, 8)}
PIXEL_ART_COLOURS = 256
PIXEL_ART_EDGES = 4  # fewer could line up by chance


def turned(size: tuple[int, int], turn: Image.Transpose | None) -> Size:
    return Size(size[1], size[0]) if turn in QUARTER_TURNS else Size(*size)


def within(size: Size, own: Size) -> Size:
    """The largest size of the shape `own` that lies within `size`."""
    scale = min(size.width / own.width, size.height / own.height)
    return Size(*(max(round(side * scale), 1) for side in own))


def resized(image: Image.Image, size: Size, box: tuple[float, ...], resample: str) -> Image.Image:
    """Pillow weights colours by their alpha here, so hidden ones do not bleed."""
    left, top, right, bottom = box
    filter = Image.Resampling[resample.upper()]
    return image.resize(size, filter, (left, top, right, bottom), reducing_gap=3.0)


def cover(image: Image.Image, size: Size, extent: tuple[float, ...], resample: str) -> Image.Image:
    """Scales the largest central part of `size`'s shape. `extent` is the exact width and height."""
    scale = min(extent[0] / size.width, extent[1] / size.height)
    left, top = (max(whole - side * scale, 0) / 2 for whole, side in zip(extent, size, strict=True))
    if scale == 1:  # a plain crop; half a pixel's shift would only blur it
        return image.crop((int(left), int(top), int(left) + size.width, int(top) + size.height))
    return resized(image, size, (left, top, extent[0] - left, extent[1] - top), resample)


def padded(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Centred on white, which is transparent if the pixels [H, W, C] have alpha."""
    height, width, channels = pixels.shape
    canvas = np.full((size.height, size.width, channels), (255, 255, 255, 0)[:channels], np.uint8)
    top, left = (size.height - height) // 2, (size.width - width) // 2
    canvas[top : top + height, left : left + width] = pixels
    return canvas


def enlargement(image: Image.Image) -> int:
    """The side of the square blocks that pixel art is made of, and 1 for any other image."""
    if not image.getcolors(PIXEL_ART_COLOURS):
        return 1
    pixels = np.atleast_3d(np.asarray(image))
    rows = np.flatnonzero((pixels[1:] != pixels[:-1]).any((1, 2))) + 1
    columns = np.flatnonzero((pixels[:, 1:] != pixels[:, :-1]).any((0, 2))) + 1
    if len(rows) + len(columns) < PIXEL_ART_EDGES:
        return 1
    return int(np.gcd.reduce([*rows, *columns, *image.size]))
