"""Images of more than 8 bits a channel, whose values Pillow would cut short."""

import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, NamedTuple

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from octavegan.config import Size
from octavegan.data.decoding.reading import Range

FULL_16_BITS = (0, 65535)
BROKEN_EXIF = (SyntaxError, ValueError, struct.error)


class Samples(NamedTuple):
    values: np.ndarray  # [H, W, 1 to 3], of any real type
    alpha: np.ndarray | None = None  # [H, W]
    range: Range | None = None  # if the file states it
    no_data: float | None = None  # a value that marks gaps, as NaN does
    is_colour: bool = True  # or else each band is a measurement of its own
    inverted: bool = False  # the least value is white
    premultiplied: bool = False


@dataclass(frozen=True)
class DeepImage:
    """Opened, and not yet decoded."""

    size: Size
    read: Callable[[], Samples]
    bands: int = 1
    profile: bytes | None = None
    orientation: int = 1  # as in EXIF
    is_animated: bool = False


def from_array(values: np.ndarray) -> DeepImage:
    return DeepImage(Size(values.shape[1], values.shape[0]), lambda: _with_alpha(values))


def from_header(image: Image.Image, file: IO[bytes] | None) -> DeepImage | None:
    """None if Pillow gives all that the file holds in 8 bits."""
    profile, stored = image.info.get("icc_profile"), layout(image)
    maxval = _maxval(image)

    def read() -> Samples:
        if not (file and codec):
            return _with_alpha(np.atleast_3d(np.asarray(image)))
        file.seek(0)
        samples = _with_alpha(np.atleast_3d(codec(file.read())))
        # A colour profile says what each value looks like, and FFmpeg scales by the maxval.
        is_stated = samples.values.dtype == np.uint16 and (profile or 255 < maxval < 65535)
        return samples._replace(range=FULL_16_BITS) if is_stated else samples

    codec: Callable[[bytes], np.ndarray] | None = None
    if image.format == "PNG" and stored.endswith(";16B"):
        codec = imagecodecs.png_decode
    elif image.format == "JPEG2000" and image.mode in ("RGB", "RGBA", "I;16"):
        codec = imagecodecs.jpeg2k_decode  # Pillow does not tell the depth of colour
    elif maxval > 255:
        codec = _netpbm_decode
    if not ((file and codec) or image.mode.startswith(("I", "F"))):
        return None
    exif = Image.Exif()
    with suppress(*BROKEN_EXIF):
        exif.load(image.info.get("exif", b""))
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    animated = getattr(image, "is_animated", False)
    return DeepImage(Size(*image.size), read, 1, profile, orientation, animated)


def layout(image: Image.Image) -> str:
    """How the file stores a pixel. Loading forgets it."""
    arguments = tiles[0].args if (tiles := getattr(image, "tile", None)) else None
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _maxval(image: Image.Image) -> int:
    """Of a PGM or PPM that is not yet loaded, and otherwise 0."""
    if image.format != "PPM" or image.mode == "F" or not (tiles := getattr(image, "tile", None)):
        return 0
    if isinstance(tiles[0].args, tuple):
        return int(tiles[0].args[1])
    return 65535 if image.mode == "I" else 255


def _netpbm_decode(data: bytes) -> np.ndarray:
    import av

    decoder = av.CodecContext.create("ppm", "r")
    return decoder.decode(av.Packet(data))[0].to_ndarray()


def _with_alpha(values: np.ndarray) -> Samples:
    if values.shape[2] in (2, 4):
        return Samples(values[..., :-1], values[..., -1])
    return Samples(values)
