"""Deep files by the rules of version 1, faults and all, for the runs that were trained on them."""

from typing import IO

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

from octavegan.data.deep import layout
from octavegan.data.depth import Shallow, loaded
from octavegan.data.fitting import TURNS
from octavegan.data.reading import Levels
from octavegan.storage.image_files import to_image

DEEP_LAYOUTS = (";16B", ";16L", ";16N")


def to_8_bit(image: Image.Image, file: IO[bytes] | None, bits: int) -> Shallow:
    if image.mode.startswith(("I", "F")):
        return _grey(image, bits)
    is_deep = layout(image).endswith(DEEP_LAYOUTS) and image.mode in ("RGB", "RGBA")
    if not (file and is_deep):
        return Shallow(loaded(image), {})
    whole = loaded(image)
    peak = 256 * int(np.asarray(whole)[..., :3].max()) + 255
    if bits < 16:
        colour = _colour(file, image.format, 2**bits - 1)
        whole = Image.merge(whole.mode, colour.split() + whole.split()[3:])
    return Shallow(whole, {"integer": Levels(0, peak, 0, peak)})


def _colour(file: IO[bytes], format: str | None, white: int) -> Image.Image:
    file.seek(0)
    if format == "PNG":
        return to_image(_scaled(imagecodecs.png_decode(file.read())[..., :3], white))
    page = tifffile.TiffFile(file).pages.first
    values = page.asarray()
    if page.planarconfig == tifffile.PLANARCONFIG.SEPARATE:  # the high byte stood for both
        values = (np.moveaxis(values, 0, -1) >> 8) * 257
    colour = to_image(_scaled(values[..., :3], white))
    turn = TURNS.get(page.tags.valueof("Orientation", 1))
    return colour if turn is None else colour.transpose(turn)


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
