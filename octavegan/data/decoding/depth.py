"""An opened image's pixels at 8 bits, whatever their depth in the file."""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np
from PIL import Image

from octavegan.data.decoding.deep import FULL_16_BITS, Samples, layout
from octavegan.data.decoding.reading import BANDS, SENSOR_BITS, Levels, Range, Reading
from octavegan.storage.image_files import to_image

STRAY_SHARE = 0.001  # of the pixels at either end, such as a sensor's dead and hot ones
SAMPLED = 128**2  # values: enough to find them
CLIPPED = "with values beyond data.range or data.bits: clipped, unless both are set to auto"
FLAT = "almost flat in the set's range, in one band or all: data.range can change that"
OWN_RANGES = {"bool": (0, 1), "uint8": (0, 255)}
ANY_BYTE = {"byte": Levels(0, 255, 0, 255)}


class Shallow(NamedTuple):
    image: Image.Image  # L, LA, RGB, RGBA, CMYK or LAB
    levels: dict[str, Levels]  # by kind, as `Reading.settled` takes them
    notes: tuple[str, ...] = ()


def loaded(image: Image.Image) -> Image.Image:
    """In one of the modes that can be resized."""
    if image.has_transparency_data:
        _rescale_colour_key(image)
        return image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
    image.load()
    usable = image.mode in ("L", "RGB", "CMYK", "LAB")
    return image if usable else image.convert("L" if image.mode == "1" else "RGB")


def from_8_bit(image: Image.Image, bits: int | None) -> Shallow:
    """Masks and label maps use only the lowest few `bits`, and are brightened to be seen."""
    image = loaded(image)
    # Counting ends at once on a colour photograph, which is no mask.
    if not (image.mode == "L" or (image.mode == "RGB" and image.getcolors(256))):
        return Shallow(image, ANY_BYTE)
    peak = int(np.max(image.getextrema()))
    levels = {"byte": Levels(0, peak, 0, peak)}
    if bits and bits < 8 and peak < 2**bits:
        return Shallow(image.point(lambda value: round(value * 255 / (2**bits - 1))), levels)
    return Shallow(image, levels)


def from_samples(samples: Samples, reading: Reading) -> Shallow:
    values, gaps, notes = samples.values, _gaps(samples), []
    bands = range(values.shape[2])
    if stated := samples.range or OWN_RANGES.get(values.dtype.name):
        levels, pixels = ANY_BYTE, scaled(values, stated)
    else:
        kind = "float" if values.dtype.kind == "f" else "integer"
        usual = 0, 1 if kind == "float" else 2 ** (reading.bits or 16) - 1
        ends = [reading.range_of(band) or usual for band in bands]
        found = [_levels(values[..., b], None if gaps is None else gaps[..., b]) for b in bands]
        levels = {kind: reduce(Levels.joined, found)}
        if len(bands) > 1 and not samples.is_colour:
            levels |= dict(zip(BANDS, found, strict=False))
        if any(found[b].low < ends[b][0] or found[b].high > ends[b][1] for b in bands):
            notes.append(CLIPPED)
        elif any(map(Levels.is_flat_in, found, ends)):
            notes.append(FLAT)
        pixels = np.dstack([scaled(values[..., band], ends[band]) for band in bands])
    if samples.inverted:
        pixels = 255 - pixels
    if gaps is not None:
        pixels[gaps] = 0
        notes.append("with gaps in the data: made black")
    if pixels.shape[2] == 2:  # as microscopes show two stains
        pixels = np.dstack([pixels, np.zeros_like(pixels[..., 0])])
    image = to_image(pixels)
    if (alpha := samples.alpha) is not None:
        image.putalpha(Image.fromarray(scaled(alpha, (0, _opaque(alpha)))))
        if samples.premultiplied:
            mode = image.mode
            image = Image.frombytes(f"{mode[:-1]}a", image.size, image.tobytes()).convert(mode)
    return Shallow(image, levels, tuple(notes))


def scaled(values: np.ndarray, ends: Range) -> np.ndarray:
    """As uint8, clipped."""
    with np.errstate(invalid="ignore", over="ignore"):  # of gaps
        result = np.subtract(values, ends[0], dtype=np.result_type(values, np.float32))
        result *= 255 / (ends[1] - ends[0])
        return result.clip(0, 255, out=result).round(out=result).astype(np.uint8)


def _opaque(alpha: np.ndarray) -> int:
    """Where a sensor's values are stored unscaled, so is their alpha."""
    if alpha.dtype.kind in "fb":
        return 1
    peak = int(alpha.max())
    return peak if peak in (2**bits - 1 for bits in SENSOR_BITS[2]) else np.iinfo(alpha.dtype).max


def _gaps(samples: Samples) -> np.ndarray | None:
    if samples.no_data is None and samples.values.dtype.kind != "f":
        return None
    gaps = ~np.isfinite(samples.values)
    if samples.no_data is not None:
        gaps |= samples.values == samples.no_data
    if gaps.all((0, 1)).any():
        raise ValueError("it holds no data: every value of a band is NaN, or marked as missing")
    return gaps if gaps.any() else None


def _levels(band: np.ndarray, gaps: np.ndarray | None) -> Levels:
    known = band if gaps is None else band[~gaps]
    some = np.sort(_sampled(known))
    # Editors widen an 8-bit picture by repeating each byte, so even a dark one has all 16 bits.
    if band.dtype == np.uint16 and some[0] < some[-1] and not (some % 257).any():
        return Levels(*FULL_16_BITS, *FULL_16_BITS)
    strays = int(STRAY_SHARE * len(some))
    return Levels(*map(float, (known.min(), known.max(), some[strays], some[-1 - strays])))


def _sampled(values: np.ndarray) -> np.ndarray:
    """A step that shares no factor with the length of a row meets every column."""
    step = max(values.size // SAMPLED, 1)
    while math.gcd(step, values[0].size) > 1:
        step += 1
    return values.flat[::step]


def _rescale_colour_key(image: Image.Image) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but not the colour that marks the hidden ones."""
    stored = layout(image) if image.format == "PNG" else ""
    if stored == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in image.info["transparency"])
    elif stored in ("L;2", "L;4"):
        white = 2 ** int(stored[-1]) - 1
        if image.info["transparency"] <= white:  # Pillow 13.1 scales it, to 0 or beyond this
            image.info["transparency"] *= 255 // white
