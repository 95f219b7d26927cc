"""Decodes a whole Source, in parallel, into one file of raw pixels and its Manifest."""

import hashlib
import math
import shutil
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TypeVar

import numpy as np

from octavegan.config import Size
from octavegan.data.decode import (
    Decoded,
    Payload,
    Unusable,
    decode,
    pillow_limits,
    short_side,
    upright_size,
)
from octavegan.data.depth import bits_for
from octavegan.data.source import Source
from octavegan.errors import InputError
from octavegan.utils import console
from octavegan.utils.parallel import in_parallel

SURVEYED = 256  # images whose headers decide the automatic size
CHUNK_IMAGES, CHUNK_BYTES = 32, 2**20  # handed to a thread at once
# Up to this side, decoding is mostly Python, and threads only get in each other's way.
THUMBNAIL_SIDE = 64

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """Describes a file of uint8 pixels [N, H, W, planes]."""

    names: list[str]
    classes: list[str | None]  # of each image
    grey: bool  # all three channels are equal throughout
    digest: str  # of the pixels
    skipped: list[dict[str, str]]  # {path, reason}
    notes: dict[str, int]  # how many images each applies to
    ignored: dict[str, int]
    remarks: list[str] = field(default_factory=list)
    bits: int  # that 16-bit files were read as


def typical_side(source: Source, among: int | None = None) -> int:
    """The median short side of an even spread of the images, or of the first `among`."""
    return source.side or statistics.median_high(_survey(source, short_side, among) or [32])


def typical_size(source: Source) -> Size:
    """The size that most of the images have, or else a square of their median short side."""
    sizes = _survey(source, upright_size) or [Size(32, 32)]
    if sizes.count(usual := statistics.mode(sizes)) > len(sizes) / 2:
        return usual
    return Size(*[statistics.median_high(map(min, sizes))] * 2)


def _survey(source: Source, measure: Callable[[Payload], T], among: int | None = None) -> list[T]:
    found, count = [], len(source.names[:among])
    with pillow_limits():
        for index in range(0, count, max(count // SURVEYED, 1)):
            with suppress(Unusable):
                found.append(measure(source.read(index)))
    return found


def planes(channels: int | None) -> int:
    """Grey is stored as colour, since a set is only known to be grey once it is all decoded."""
    return 4 if channels == 4 else 3


def build(
    source: Source, size: Size, channels: int | None, path: Path, bits: int | None = None
) -> Manifest:
    """The depth of 16-bit files is decided for them all, so that a dark one stays dark."""
    count, row_bytes = len(source.names), planes(channels) * math.prod(size)
    if count * row_bytes > (free := shutil.disk_usage(path.parent).free):
        raise InputError(
            f"{count:,} images at {size} need {count * row_bytes / 1e9:.1f} GB, and {path.parent} "
            f"has {free / 1e9:.1f} GB free. Use a smaller --size, or set OCTAVEGAN_CACHE."
        )
    order = sorted(range(count), key=source.names.__getitem__) if source.sort else range(count)
    row_of = np.argsort(order).tolist()
    notes: Counter[str] = Counter()
    skipped: dict[int, str] = {}
    digests: dict[int, bytes] = {}
    all_grey, peaks = True, []
    with (
        path.open("w+b") as file,
        pillow_limits(),
        console.progress_bar("Reading", count) as advance,
    ):
        for index, result in enumerate(_decoded(source, size, channels, bits or 16)):
            if isinstance(result, MemoryError):  # not a skip, which would be cached
                raise InputError(
                    f"There is too little memory to read {source.names[index]}. "
                    "Make it smaller, or remove it."
                )
            if isinstance(result, Unusable):
                skipped[index] = str(result)
                continue
            pixels = result.pixels
            file.seek(row_of[index] * row_bytes)
            file.write(pixels.data)
            digests[index] = hashlib.sha256(pixels.data).digest()
            all_grey = all_grey and bool((pixels == pixels[..., :1]).all())
            notes.update(result.notes)
            peaks += [] if result.peak is None else [result.peak]
            advance(index + 1)
        kept = [index for index in order if index not in skipped]
        _close_gaps(file, [row_of[index] for index in kept], row_bytes)
    if not bits and (found := bits_for(max(peaks, default=0))) < 16:
        return build(source, size, channels, path, found)
    if peaks and bits and bits < 16:
        notes[f"16-bit: read as {bits}-bit, which data.bits can change"] = len(peaks)
    elif not bits and (dark := sum(bits_for(peak) < 16 for peak in peaks)):
        notes["almost black as 16-bit: scale them, if they have fewer bits than the rest"] = dark
    return Manifest(
        names=[source.names[index] for index in kept],
        classes=[source.classes[index] for index in kept],
        grey=all_grey,
        digest=hashlib.sha256(b"".join(digests[index] for index in kept)).hexdigest(),
        skipped=[{"path": source.names[i], "reason": skipped[i]} for i in order if i in skipped],
        notes=dict(notes),
        ignored=source.ignored,
        remarks=list(source.remarks),
        bits=bits or 16,
    )


def _decoded(
    source: Source, size: Size, channels: int | None, bits: int
) -> Iterator[Decoded | Unusable | MemoryError]:
    def attempt(payload: Payload | Unusable) -> Decoded | Unusable | MemoryError:
        try:
            if isinstance(payload, Unusable):
                return payload
            return decode(payload, size, channels, bits)
        except MemoryError:
            return MemoryError()
        except Unusable as reason:
            return Unusable(str(reason))  # afresh, so that no traceback keeps the image alive

    tiny = max(size) <= THUMBNAIL_SIDE and typical_side(source, CHUNK_IMAGES) <= THUMBNAIL_SIDE
    mapped = map if tiny else in_parallel
    for results in mapped(lambda chunk: list(map(attempt, chunk)), _chunks(source, size)):
        yield from results


def _chunks(source: Source, size: Size) -> Iterator[list[Payload | Unusable]]:
    """Small images travel many at a time, or handing them over would cost more than decoding."""
    chunk: list[Payload | Unusable] = []
    weight = 0
    for index in range(len(source.names)):
        try:
            chunk.append(payload := source.read(index))
            weight += 3 * math.prod(size) + (len(payload) if isinstance(payload, bytes) else 0)
        except Unusable as reason:
            chunk.append(reason)
        if len(chunk) == CHUNK_IMAGES or weight >= CHUNK_BYTES:
            yield chunk
            chunk, weight = [], 0
    yield chunk


def _close_gaps(file: IO[bytes], rows: list[int], row_bytes: int) -> None:
    """Moves `rows`, which ascend, to the front of the file."""
    for new, old in enumerate(rows):
        if new != old:
            file.seek(old * row_bytes)
            data = file.read(row_bytes)
            file.seek(new * row_bytes)
            file.write(data)
    file.truncate(len(rows) * row_bytes)
