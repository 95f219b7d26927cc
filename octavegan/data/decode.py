"""One image, as people save it, to the sRGB pixels that a viewer would show."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, UnidentifiedImageError
from pillow_heif import register_heif_opener

from octavegan.config import Size
from octavegan.pictures import to_image

register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)

# Vector and data formats are left out: some of Pillow's readers for them start other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP", "PPM", "JPEG2000", "TGA")
SUFFIXES = frozenset(
    suffix for suffix, format in Image.registered_extensions().items() if format in FORMATS
) | {".mpo"}
MAX_PIXELS = 500_000_000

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

Payload = Path | bytes | Image.Image | np.ndarray
"""A file, its contents, or pixels [H, W, C] that need no codec."""


class Unusable(Exception):
    """Why an image is skipped."""


class Decoded(NamedTuple):
    pixels: np.ndarray  # uint8 [H, W, 3], or 4 with transparency
    notes: list[str]  # what was done to it that the user may not expect


@contextmanager
def pillow_limits() -> Iterator[None]:
    """Sets Pillow's global switches for a spell of decoding."""
    before = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    # Pillow refuses at twice its limit, which by default is less than a 200-megapixel photo.
    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = MAX_PIXELS // 2, False
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # about metadata, and name no file
            yield
    finally:
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = before


def short_side(payload: Payload) -> int:
    with _opened(payload) as image:
        return min(image.size)


def upright_size(payload: Payload) -> Size:
    with _opened(payload) as image:
        turned = _turn(image) in QUARTER_TURNS
        return Size(*(reversed(image.size) if turned else image.size))


def decode(payload: Payload, size: Size, channels: int | None = None) -> Decoded:
    """Upright, scaled to cover `size`, centre-cropped, in sRGB, and flattened on white.

    With 1 channel the three colours are made equal, and with 4 the transparency is kept.
    """
    notes = []
    with _opened(payload) as image:
        profile = image.info.get("icc_profile")
        if getattr(image, "is_animated", False) and image.format != "MPO":
            notes.append("several frames: the first is used")
        # A JPEG decodes far faster at 1/2, 1/4 or 1/8; twice the target keeps full sharpness.
        drafted = image.draft(None, (2 * max(size), 2 * max(size)))
        whole = _to_8_bit(image)
        # Asked after loading, since some readers turn the image themselves and drop the tag.
        turn = _turn(image)
        stored = Size(*reversed(size)) if turn in QUARTER_TURNS else size
        small = _cover(whole, stored, drafted[1][2:] if drafted else whole.size)
        if whole.width < stored.width or whole.height < stored.height:
            notes.append("smaller than the training size: enlarged")
    if turn is not None:  # far cheaper now than at full size
        small = small.transpose(turn)

    alpha = small.getchannel("A") if small.mode in ("LA", "RGBA") else None
    colour = small.convert(small.mode[:-1]) if alpha else small
    transform = _to_srgb(profile, colour.mode) if profile else None
    if profile and not transform:
        notes.append("unusable colour profile: read as sRGB")
    result = transform.apply(colour) if transform else colour.convert("RGB")
    if channels == 4:
        result.putalpha(alpha or 255)
        pixels = np.array(result)
        pixels[pixels[..., 3] == 0, :3] = 255  # what an editor left behind there stays unseen
        return Decoded(pixels, notes)
    if alpha and alpha.getextrema() != (255, 255):
        notes.append("transparency: flattened on white")
        result = Image.composite(result, Image.new("RGB", result.size, "white"), alpha)
    if channels == 1:
        result = result.convert("L").convert("RGB")
    return Decoded(np.asarray(result), notes)


@contextmanager
def _opened(payload: Payload) -> Iterator[Image.Image]:
    """Opens lazily. Whatever goes wrong inside the block becomes `Unusable`."""
    try:
        if isinstance(payload, np.ndarray):
            yield to_image(payload)
        elif isinstance(payload, Image.Image):
            yield payload
        elif not (len(payload) if isinstance(payload, bytes) else payload.stat().st_size):
            raise ValueError("the file is empty")
        else:
            file = io.BytesIO(payload) if isinstance(payload, bytes) else payload
            with Image.open(file, formats=FORMATS) as image:
                yield image
    except UnidentifiedImageError:
        raise Unusable("not an image, or damaged at its start") from None
    except Image.DecompressionBombError:
        raise Unusable(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except MemoryError:  # no fault of the file, and a skip would be cached
        raise
    except Exception as error:  # codecs report damage with exceptions of every type
        raise Unusable(getattr(error, "strerror", None) or str(error).strip()) from None


def _to_8_bit(image: Image.Image) -> Image.Image:
    """Loads `image` as L, LA, RGB, RGBA, CMYK or LAB."""
    if image.mode.startswith(("I", "F")):
        return _deep_grey(image)
    if image.has_transparency_data:
        _rescale_colour_key(image)
        return image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
    image.load()
    if image.mode in ("L", "RGB", "CMYK", "LAB"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def _rescale_colour_key(image: Image.Image) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but not the colour that marks the hidden ones."""
    tiles = getattr(image, "tile", None)  # emptied by loading
    stored = tiles[0].args if tiles and image.format == "PNG" else None
    if stored == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in image.info["transparency"])
    elif stored in ("L;2", "L;4"):
        image.info["transparency"] *= 255 // (2 ** int(stored[-1]) - 1)


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):  # viewers show such a picture as stored
        return None


def _deep_grey(image: Image.Image) -> Image.Image:
    """Scales where `Image.convert` would clip, turning all but the darkest greys white."""
    tags = getattr(image, "tag_v2", {})
    bits = min(tags.get(ExifTags.Base.BitsPerSample, (16,))[0], 16)
    white = 1 if image.mode == "F" else 2**bits - 1
    values = np.asarray(image)
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(f"values outside 0 to {white}: save it with 8 or 16 bits per channel")
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # a TIFF in which 0 is white
        values = white - values
    planes = [(values * np.float32(255 / white)).round().astype(np.uint8)]
    if "transparency" in image.info:
        planes.append((values != image.info["transparency"]) * np.uint8(255))
    return to_image(np.stack(planes, -1))


def _cover(image: Image.Image, size: Size, extent: tuple[float, ...]) -> Image.Image:
    """Scales the largest central part of `size`'s shape. `extent` is the exact width and height.

    Pillow weights colours by their alpha here, so hidden ones do not bleed.
    """
    scale = min(extent[0] / size.width, extent[1] / size.height)
    left, top = (max(whole - side * scale, 0) / 2 for whole, side in zip(extent, size, strict=True))
    if scale == 1:  # a plain crop; half a pixel's shift would only blur it
        return image.crop((int(left), int(top), int(left) + size.width, int(top) + size.height))
    box = (left, top, extent[0] - left, extent[1] - top)
    return image.resize(size, Image.Resampling.LANCZOS, box, reducing_gap=3.0)


@lru_cache(maxsize=64)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # the transform is shared between threads
        )
    except ImageCms.PyCMSError:
        return None
