"""One image, as people save it, to the sRGB pixels that a viewer would show."""

import io
import logging
import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from pillow_heif import register_heif_opener

from octavegan.config import Size
from octavegan.data.decoding import colour, deep, depth, depth_v1, dicom, fitting, tiff
from octavegan.data.decoding.deep import BROKEN_EXIF, DeepImage
from octavegan.data.decoding.reading import Levels, Reading
from octavegan.errors import first_line
from octavegan.storage.image_files import to_image
from octavegan.storage.marks import image_mark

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
CUT_OUT_SHARE = 0.05  # of its pixels are transparent: more than a screenshot's round corners
CHATTY_LIBRARIES = ("tifffile", "imagecodecs", "pydicom")
DEFAULT = Reading()
_one_huge_image = threading.Lock()

Payload = Path | bytes | IO[bytes] | Image.Image | np.ndarray
"""A file, its contents, or pixels [H, W, C] that need no codec."""


class Unusable(Exception):
    """Why an image is skipped. A `transient` cause is not the file's own, and is never cached."""

    def __init__(self, reason: str, transient: bool = False) -> None:
        super().__init__(reason)
        self.transient = transient


def is_transient(error: BaseException) -> bool:
    """The system's errors have a number, and those that codecs raise for damage have none."""
    if isinstance(error, OSError):
        return error.errno is not None
    return isinstance(error, ImportError)


class Header(NamedTuple):
    size: Size  # upright
    is_own_output: bool


class Decoded(NamedTuple):
    pixels: np.ndarray  # uint8 [H, W, 3], or 4 with transparency
    notes: list[str]  # what was done to it that the user may not expect
    header: Header
    levels: dict[str, Levels]
    is_cut_out: bool = False
    enlargement: int | None = None  # as pixel art, if that was examined


@contextmanager
def pillow_limits() -> Iterator[None]:
    """Sets the readers' global switches for a spell of decoding."""
    before = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    # Pillow refuses at twice its limit, which by default is less than a 200-megapixel photo.
    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = MAX_PIXELS // 2, False
    try:
        # Their warnings are about metadata, and name no file.
        with warnings.catch_warnings(), ExitStack() as loggers:
            warnings.filterwarnings("ignore", module="|".join(("PIL", *CHATTY_LIBRARIES)))
            for logger in map(logging.getLogger, CHATTY_LIBRARIES):
                logger.addHandler(handler := logging.NullHandler())
                loggers.callback(logger.removeHandler, handler)
            yield
    finally:
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = before


def header(payload: Payload) -> Header:
    with _opened(payload, DEFAULT) as (image, file):
        # A TIFF's size is upright already, and a PNG would be decoded in search of late EXIF.
        is_plain = isinstance(image, Image.Image) and (
            image.format == "TIFF" or (image.format == "PNG" and "exif" not in image.info)
        )
        size = fitting.turned(image.size, None if is_plain else _turn(image))
        return Header(size, _is_own_output(image, file))


def short_side(payload: Payload) -> int:
    return min(header(payload).size)


def decode(
    payload: Payload, size: Size, reading: Reading = DEFAULT, examine: bool = False
) -> Decoded:
    """Upright, fitted to `size`, in sRGB, and flattened on white.

    With 1 channel the three colours are made equal, and with 4 the transparency is kept.
    """
    if isinstance(payload, np.ndarray) and not examine and _is_ready(payload, size, reading):
        return Decoded(
            payload.repeat(3 // payload.shape[2], axis=2), [], Header(size, False), depth.ANY_BYTE
        )
    with _opened(payload, reading) as (image, file), ExitStack() as turn_taken:
        own, is_own_output = Size(*image.size), _is_own_output(image, file)
        profile, notes = _profile(image, reading), []
        if getattr(image, "is_animated", False) and getattr(image, "format", "") != "MPO":
            notes.append("several frames: the first is used")
        # A JPEG decodes far faster at 1/2, 1/4 or 1/8; twice the target keeps full sharpness.
        # That would shrink a caller's own image for good.
        drafted = None
        if file and isinstance(image, Image.Image) and reading.resample != "nearest":
            drafted = image.draft(None, (2 * max(size), 2 * max(size)))
        if math.prod(image.size) > HUGE_PIXELS:
            turn_taken.enter_context(_one_huge_image)
        whole, levels, depth_notes = _to_8_bit(image, file, reading)
        # Asked after loading, since some readers turn the image themselves and drop the tag.
        turn, extent = _turn(image), drafted[1][2:] if drafted else whole.size
        stored = fitting.turned(size, turn)
        if reading.fit == "pad":
            stored = fitting.within(stored, own)
            small = fitting.resized(whole, stored, (0, 0, *extent), reading.resample)
        else:
            small = fitting.cover(whole, stored, extent, reading.resample)
        if whole.width < stored.width or whole.height < stored.height:
            notes.append("smaller than the training size: enlarged")
        enlargement = fitting.enlargement(whole) if examine else None
        del whole
    if turn is not None:  # far cheaper now than at full size
        small = small.transpose(turn)
    pixels = _in_srgb(small, profile, reading.channels, notes)
    if small.size != size:
        pixels = fitting.padded(pixels, size)
    clear = sum(small.getchannel("A").histogram()[:128]) if small.mode in ("LA", "RGBA") else 0
    is_cut_out = reading.version > 1 and clear >= CUT_OUT_SHARE * math.prod(small.size)
    found = Header(fitting.turned(own, turn), is_own_output)
    return Decoded(pixels, [*notes, *depth_notes], found, levels, is_cut_out, enlargement)


def _is_ready(pixels: np.ndarray, size: Size, reading: Reading) -> bool:
    """Opaque bytes of the right size, and too bright for any scale to apply."""
    if pixels.dtype != np.uint8 or pixels.shape[:2] != (size.height, size.width):
        return False
    fits = pixels.shape[2] in (1, 3) and reading.channels in (None, 3, pixels.shape[2])
    return fits and bool(pixels.max() >= 128)


def _to_8_bit(
    image: Image.Image | DeepImage, file: IO[bytes] | None, reading: Reading
) -> depth.Shallow:
    if isinstance(image, DeepImage):
        return depth.from_samples(image.read(), reading)
    if reading.version == 1:
        return depth_v1.to_8_bit(image, file, reading.bits or 16)
    return depth.from_8_bit(image, reading.bits)


def _in_srgb(
    image: Image.Image, profile: bytes | None, channels: int | None, notes: list[str]
) -> np.ndarray:
    alpha = image.getchannel("A") if image.mode in ("LA", "RGBA") else None
    image = image.convert(image.mode[:-1]) if alpha else image
    transform = colour.to_srgb(profile, image.mode) if profile else None
    if profile and not transform:
        notes.append("unusable colour profile: read as sRGB")
    result = transform.apply(image) if transform else image.convert("RGB")
    if channels == 4:
        result.putalpha(alpha or 255)
        pixels = np.array(result)
        pixels[pixels[..., 3] == 0, :3] = 255  # what an editor left behind there stays unseen
        return pixels
    if alpha and alpha.getextrema() != (255, 255):
        notes.append("transparency: flattened on white")
        result = Image.composite(result, Image.new("RGB", result.size, "white"), alpha)
    return np.asarray(result.convert("L").convert("RGB") if channels == 1 else result)


@contextmanager
def _opened(
    payload: Payload, reading: Reading
) -> Iterator[tuple[Image.Image | DeepImage, IO[bytes] | None]]:
    """Opens lazily. Whatever goes wrong inside the block becomes `Unusable`."""
    try:
        if isinstance(payload, np.ndarray):
            yield to_image(payload) if payload.dtype == np.uint8 else deep.from_array(payload), None
        elif isinstance(payload, Image.Image):
            yield (reading.version > 1 and deep.from_header(payload, None)) or payload, None
        else:
            with ExitStack() as stack:
                length = _length(payload)
                if isinstance(payload, Path):
                    payload = stack.enter_context(payload.open("rb"))
                file = io.BytesIO(payload) if isinstance(payload, bytes) else payload
                yield _checked(_identified(file, reading, stack), length), file
    except UnidentifiedImageError:
        raise Unusable("not an image, or damaged at its start") from None
    except Image.DecompressionBombError:
        raise Unusable(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except MemoryError:  # no fault of the file, and a skip would be cached
        raise
    except Exception as error:  # codecs report damage with exceptions of every type
        reason = getattr(error, "strerror", None) or first_line(error)
        raise Unusable(reason, is_transient(error)) from None


def _identified(file: IO[bytes], reading: Reading, stack: ExitStack) -> Image.Image | DeepImage:
    file.seek(0)
    if not (start := file.read(dicom.MAGIC_AT + len(dicom.MAGIC))):
        raise ValueError("the file is empty")
    file.seek(0)
    if reading.version == 1:
        return stack.enter_context(Image.open(file, formats=FORMATS))
    if start[dicom.MAGIC_AT :] == dicom.MAGIC:
        return dicom.opened(file, reading.window)
    if start.startswith(tiff.MAGIC) and (found := tiff.opened(file, reading.bands)):
        return found
    image = stack.enter_context(Image.open(file, formats=FORMATS))
    return deep.from_header(image, file) or image


def _length(file: Path | bytes | IO[bytes]) -> float:
    if isinstance(file, Path):
        return file.stat().st_size
    return len(file) if isinstance(file, bytes) else math.inf  # only large members come as streams


def _checked(image: Image.Image | DeepImage, length: float) -> Image.Image | DeepImage:
    pixels = math.prod(image.size) * math.ceil(getattr(image, "bands", 1) / 4)
    if pixels > MAX_PIXELS:
        raise Image.DecompressionBombError
    if pixels > max(HUGE_PIXELS, MOST_PIXELS_PER_BYTE * length):
        raise ValueError(f"claims {Size(*image.size)} pixels in only {length:,} bytes")
    return image


def _is_own_output(image: Image.Image | DeepImage, file: IO[bytes] | None) -> bool:
    with suppress(*BROKEN_EXIF):
        return bool(file and isinstance(image, Image.Image) and image_mark(image))
    return False


def _turn(image: Image.Image | DeepImage) -> Image.Transpose | None:
    if isinstance(image, DeepImage):
        return fitting.TURNS.get(image.orientation)
    try:
        return fitting.TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except BROKEN_EXIF:  # viewers show such a picture as stored
        return None


def _profile(image: Image.Image | DeepImage, reading: Reading) -> bytes | None:
    if isinstance(image, DeepImage):
        return image.profile
    nclx = reading.version > 1 and image.mode.startswith("RGB") and image.info.get("nclx_profile")
    return image.info.get("icc_profile") or (colour.nclx_profile(nclx) if nclx else None)
