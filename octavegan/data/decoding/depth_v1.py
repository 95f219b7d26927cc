"""Deep files by the rules of version 1, faults and all, for the runs that were trained on them."""

from typing import IO

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

from octavegan.data.decoding.deep import layout
from octavegan.data.decoding.depth import Shallow, loaded
from octavegan.data.decoding.fitting import TURNS
from octavegan.data.decoding.reading import Levels
from octavegan.storage.image_files import to_image

DEEP_LAYOUTS = (";16B", ";16L", ";16N")
RED = np.array([1, 0, 0], np.uint8)


def to_8_bit(image: Image.Image, file: IO[bytes] | None, bits: int) -> Shallow:
    if image.mode.startswith(("I", "F")):
        return _grey(image, bits)
    is_deep = layout(image).endswith(DEEP_LAYOUTS) and image.mode in ("RGB", "RGBA")
    if not (file and is_deep):
        return Shallow(loaded(image), {})
    pixels = np.array(loaded(image))
    peak = 256 * int(pixels[..., :3].max()) + 255
    if bits < 16:
        file.seek(0)
        if image.format == "PNG":
            low = imagecodecs.png_decode(file.read()).astype(np.uint8)
        else:
            low = _low_bytes_of_tiff(file, pixels)
        values = pixels[..., :3].astype(np.uint16) << 8 | low[..., :3]
        pixels[..., :3] = _scaled(values, 2**bits - 1)
    return Shallow(to_image(pixels), {"integer": Levels(0, peak, 0, peak)})


def _low_bytes_of_tiff(file: IO[bytes], high: np.ndarray) -> np.ndarray:
    """Those of bands that are stored one after another were never right."""
    page = tifffile.TiffFile(file).pages.first
    is_planar = page.planarconfig == tifffile.PLANARCONFIG.SEPARATE
    if is_planar and page.compression != tifffile.COMPRESSION.NONE:
        return high
    values = page.asarray().astype(np.uint8)
    low = to_image(values[-1, ..., None] * RED if is_planar else values)
    if tifffile.EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        low = Image.frombytes("RGBa", low.size, low.tobytes()).convert("RGBA")
    turn = TURNS.get(page.tags.valueof("Orientation", 1))
    return np.asarray(low if turn is None else low.transpose(turn))


def _grey(image: Image.Image, bits: int) -> Shallow:
    tags = getattr(image, "tag_v2", {})
    declared = tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    open_depth = image.mode != "F" and declared >= 16
    white = 1 if image.mode == "F" else 2 ** (bits if open_depth else declared) - 1
    grey = _scaled(values := np.asarray(image), white)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # a TIFF in which 0 is white
        grey = 255 - grey
    planes, peak = [grey], int(values.max())
    if "transparency" in image.info:
        planes.append((values != image.info["transparency"]) * np.uint8(255))
    levels = {"integer": Levels(0, peak, 0, peak)} if open_depth else {}
    return Shallow(to_image(np.stack(planes, -1)), levels)


def _scaled(values: np.ndarray, white: int) -> np.ndarray:
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(f"values outside 0 to {white}, which this model's rules do not read")
    return (values * np.float32(255 / white)).round().astype(np.uint8)
