"""An opened image's pixels at 8 bits, whatever their depth in the file."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from octavegan.storage.image_files import to_image

# Sensors write these into 16-bit files unscaled. Read as 16 bits, they would be all but black.
SHALLOW_BITS = (8, 10, 12)
_LOW_BYTES = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B"}  # Pillow keeps only the high ones


def bits_for(peak: int) -> int:
    """The depth of 16-bit files in which no value exceeds `peak`."""
    return next((bits for bits in SHALLOW_BITS if 0 < peak < 2**bits), 16)


def to_8_bit(
    image: Image.Image, bits: int, reopen: Callable[[], AbstractContextManager[Image.Image]] | None
) -> tuple[Image.Image, int | None]:
    """As L, LA, RGB, RGBA, CMYK or LAB. For a 16-bit file, of which `bits` count, also its peak."""
    if image.mode.startswith(("I", "F")):
        return _deep_grey(image, bits)
    deep = reopen and _layout(image)[-4:] in _LOW_BYTES and image.mode in ("RGB", "RGBA")
    if image.has_transparency_data:
        _rescale_colour_key(image)
        whole = image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
    else:
        image.load()
        usable = image.mode in ("L", "RGB", "CMYK", "LAB")
        whole = image if usable else image.convert("L" if image.mode == "1" else "RGB")
    if not deep:
        return whole, None
    pixels = np.array(whole)
    peak = 256 * int(pixels[..., :3].max()) + 255
    if reopen and bits < 16:
        with reopen() as again:
            values = pixels[..., :3].astype(np.uint16) << 8 | _low_bytes(again)[..., :3]
        pixels[..., :3] = _scaled(values, 2**bits - 1)
    return to_image(pixels), peak


def _layout(image: Image.Image) -> str:
    """How the file stores a pixel. Loading forgets it."""
    arguments = tiles[0].args if (tiles := getattr(image, "tile", None)) else None
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _low_bytes(image: Any) -> np.ndarray:
    """The file is read as if it had the other byte order."""
    layout = _layout(image)
    swapped = layout[:-4] + _LOW_BYTES[layout[-4:]]
    image.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in image.tile
    ]
    return np.asarray(image)


def _rescale_colour_key(image: Image.Image) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but not the colour that marks the hidden ones."""
    stored = _layout(image) if image.format == "PNG" else ""
    if stored == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in image.info["transparency"])
    elif stored in ("L;2", "L;4"):
        white = 2 ** int(stored[-1]) - 1
        if image.info["transparency"] <= white:  # Pillow 13.1 scales it, to 0 or beyond this
            image.info["transparency"] *= 255 // white


def _deep_grey(image: Image.Image, bits: int) -> tuple[Image.Image, int | None]:
    """Scales where `Image.convert` would clip, turning all but the darkest greys white."""
    tags = getattr(image, "tag_v2", {})
    declared = tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    open_depth = image.mode != "F" and declared >= 16
    white = 1 if image.mode == "F" else 2 ** (bits if open_depth else declared) - 1
    grey = _scaled(values := np.asarray(image), white)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # a TIFF in which 0 is white
        grey = 255 - grey
    planes = [grey]
    if "transparency" in image.info:
        planes.append((values != image.info["transparency"]) * np.uint8(255))
    return to_image(np.stack(planes, -1)), int(values.max()) if open_depth else None


def _scaled(values: np.ndarray, white: int) -> np.ndarray:
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(f"values outside 0 to {white}: save it with 8 or 16 bits per channel")
    return (values * np.float32(255 / white)).round().astype(np.uint8)
