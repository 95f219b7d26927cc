"""One image, as people save it, to the sRGB pixels that a viewer would show."""

import io
import math
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, UnidentifiedImageError
from pillow_heif import register_heif_opener

from octavegan.config import Size
from octavegan.data.depth import to_8_bit
from octavegan.storage.image_files import to_image

register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)

# Vector and data formats are left out: some of Pillow's readers for them start other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP", "PPM", "JPEG2000", "TGA")
V1_SUFFIXES = frozenset(
    suffix for suffix, format in Image.registered_extensions().items() if format in FORMATS
) | {".mpo"}
SUFFIXES = V1_SUFFIXES | {".dcm", ".dicom", ".ima", ".btf"}
MAX_PIXELS = 500_000_000
HUGE_PIXELS = 60_000_000  # such images are decoded one at a time
MOST_PIXELS_PER_BYTE = 10_000  # a blank 1-bit PNG has about 8,000
_one_huge_image = threading.Lock()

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

Payload = Path | bytes | IO[bytes] | Image.Image | np.ndarray
"""A file, its contents, or pixels [H, W, C] that need no codec."""


class Unusable(Exception):
    """Why an image is skipped. A `transient` cause is not the file's own, and is never cached."""

    def __init__(self, reason: str, transient: bool = False) -> None:
        super().__init__(reason)
        self.transient = transient


def is_transient(error: BaseException) -> bool:
    """The system's errors have a number, and those that codecs raise for damage have none."""
    return isinstance(error, OSError) and error.errno is not None


class Decoded(NamedTuple):
    pixels: np.ndarray  # uint8 [H, W, 3], or 4 with transparency
    notes: list[str]  # what was done to it that the user may not expect
    peak: int | None  # bounds the values of a 16-bit file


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


def decode(payload: Payload, size: Size, channels: int | None = None, bits: int = 16) -> Decoded:
    """Upright, scaled to cover `size`, centre-cropped, in sRGB, and flattened on white.

    With 1 channel the three colours are made equal, and with 4 the transparency is kept.
    Of a 16-bit file, only the low `bits` are taken to be in use.
    """
    notes = []
    with _opened(payload) as image, ExitStack() as turn_taken:
        profile = image.info.get("icc_profile")
        if getattr(image, "is_animated", False) and image.format != "MPO":
            notes.append("several frames: the first is used")
        # A JPEG decodes far faster at 1/2, 1/4 or 1/8; twice the target keeps full sharpness.
        # That would shrink a caller's own image for good.
        drafted = None if image is payload else image.draft(None, (2 * max(size), 2 * max(size)))
        if image.width * image.height > HUGE_PIXELS:
            turn_taken.enter_context(_one_huge_image)
        whole, peak = to_8_bit(image, bits, None if image is payload else lambda: _opened(payload))
        # Asked after loading, since some readers turn the image themselves and drop the tag.
        turn = _turn(image)
        stored = Size(*reversed(size)) if turn in QUARTER_TURNS else size
        small = _cover(whole, stored, drafted[1][2:] if drafted else whole.size)
        if whole.width < stored.width or whole.height < stored.height:
            notes.append("smaller than the training size: enlarged")
        del whole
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
        return Decoded(pixels, notes, peak)
    if alpha and alpha.getextrema() != (255, 255):
        notes.append("transparency: flattened on white")
        result = Image.composite(result, Image.new("RGB", result.size, "white"), alpha)
    if channels == 1:
        result = result.convert("L").convert("RGB")
    return Decoded(np.asarray(result), notes, peak)


@contextmanager
def _opened(payload: Payload) -> Iterator[Image.Image]:
    """Opens lazily. Whatever goes wrong inside the block becomes `Unusable`."""
    try:
        if isinstance(payload, np.ndarray):
            yield to_image(payload)
        elif isinstance(payload, Image.Image):
            yield payload
        elif not (length := _length(payload)):
            raise ValueError("the file is empty")
        else:
            file = io.BytesIO(payload) if isinstance(payload, bytes) else payload
            with Image.open(file, formats=FORMATS) as image:
                if image.width * image.height > max(HUGE_PIXELS, MOST_PIXELS_PER_BYTE * length):
                    raise ValueError(f"claims {Size(*image.size)} pixels in only {length:,} bytes")
                yield image
    except UnidentifiedImageError:
        raise Unusable("not an image, or damaged at its start") from None
    except Image.DecompressionBombError:
        raise Unusable(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except MemoryError:  # no fault of the file, and a skip would be cached
        raise
    except Exception as error:  # codecs report damage with exceptions of every type
        reason = getattr(error, "strerror", None) or str(error).strip()
        raise Unusable(reason, is_transient(error)) from None


def _length(file: Path | bytes | IO[bytes]) -> float:
    if isinstance(file, Path):
        return file.stat().st_size
    return len(file) if isinstance(file, bytes) else math.inf  # only large members come as streams


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, struct.error):  # viewers show such a picture as stored
        return None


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
