"""Decodes a whole Source, in parallel, into one file of raw pixels and its Manifest."""

import hashlib
import math
import shutil
import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from octavegan.config import Size
from octavegan.data.decoding.decode import Decoded, Payload, Unusable, decode, pillow_limits
from octavegan.data.decoding.reading import Levels, Reading
from octavegan.data.manifest import Manifest, planes
from octavegan.data.sizing import natural_sizes
from octavegan.data.sources.source import Omitted, Source
from octavegan.errors import InputError
from octavegan.utils import console
from octavegan.utils.parallel import in_parallel

CHUNK_IMAGES, CHUNK_BYTES = 32, 2**20  # handed to a thread at once
# Up to this side, decoding is mostly Python, and threads only get in each other's way.
THUMBNAIL_SIDE = 64
GUESSED_FROM = 8  # images, which usually show how the whole set must be read
EXAMINED = 32  # images, for whether they are pixel art
TINY_SHARE = 0.5  # of the training size
DARK_BYTE = 32


@dataclass
class _Tally:
    """What one pass has found. Images go by their index in the source."""

    digests: dict[int, bytes] = field(default_factory=dict)
    skipped: dict[int, Unusable] = field(default_factory=dict)
    notes: Counter[str] = field(default_factory=Counter)
    levels: dict[str, Levels] = field(default_factory=dict)
    sizes: Counter[Size] = field(default_factory=Counter)
    own_output: set[int] = field(default_factory=set)
    tiny: set[int] = field(default_factory=set)
    enlargements: list[int] = field(default_factory=list)
    deep: int = 0
    cut_outs: int = 0
    grey: bool = True

    def add(self, index: int, image: Decoded) -> None:
        pixels, (own, is_own_output) = image.pixels, image.header
        self.digests[index] = hashlib.sha256(pixels.data).digest()
        self.grey = self.grey and len({pixels[..., c].tobytes() for c in range(3)}) == 1
        for note in image.notes:
            self.notes[note] += 1
        self.sizes[own] += 1
        self.cut_outs += image.is_cut_out
        for kind, levels in image.levels.items():
            if self.levels.setdefault(kind, levels) != levels:
                self.levels[kind] = levels.joined(self.levels[kind])
            self.deep += kind in ("integer", "float")
        if is_own_output:
            self.own_output.add(index)
        if min(own) < TINY_SHARE * min(pixels.shape[:2]):
            self.tiny.add(index)
        if image.enlargement:
            self.enlargements.append(image.enlargement)

    @property
    def is_cut_out(self) -> bool:
        return self.cut_outs > len(self.digests) / 2

    def settled(self, asked: Reading) -> Reading:
        return asked.settled(self.levels, self.is_cut_out)


def build(source: Source, size: Size, asked: Reading, file: IO[bytes], folder: Path) -> Manifest:
    """The whole set decides the automatic settings, so a wrong guess at them costs another pass."""
    count, tally = len(source.names), _Tally()
    order = sorted(range(count), key=source.names.__getitem__) if source.sort else range(count)
    row_of = np.argsort(order).tolist()
    with pillow_limits():
        # Version 1 skips what exceeds a guess, and so would never learn that it was wrong.
        for may_stop in (asked.version > 1, False, False):
            reading, tally = tally.settled(asked), _Tally()
            row_bytes = planes(reading.channels) * math.prod(size)
            file.truncate(0)
            _require_room(folder, count, row_bytes, size)
            for index, image in _images(source, size, reading, tally):
                file.seek(row_of[index] * row_bytes)
                file.write(image.pixels.data)
                is_due = may_stop and len(tally.digests) == GUESSED_FROM
                if is_due and tally.settled(asked) != reading:
                    break
            if tally.settled(asked) == reading:
                break
        kept = [index for index in order if index in tally.digests]
        _close_gaps(file, [row_of[index] for index in kept], row_bytes)

    names, skipped = source.names, [index for index in order if index in tally.skipped]
    return Manifest(
        names=[names[index] for index in kept],
        classes=[source.classes[index] for index in kept],
        grey=tally.grey,
        digest=hashlib.sha256(b"".join(tally.digests[index] for index in kept)).hexdigest(),
        skipped=[{"path": names[index], "reason": str(tally.skipped[index])} for index in skipped],
        notes=_scale_notes(tally, reading) | tally.notes,
        ignored=source.ignored,
        remarks=list(source.remarks),
        no_labels=source.no_labels,
        transient=[names[index] for index in skipped if tally.skipped[index].transient],
        own_output=[names[index] for index in kept if index in tally.own_output],
        channels=reading.channels or 3,
        bits=reading.bits,
        range=reading.range,
        levels={kind: list(levels) for kind, levels in tally.levels.items()},
        cut_out=tally.is_cut_out,
        sizes=[[*own, number] for own, number in tally.sizes.most_common()],
        tiny=[names[index] for index in kept if index in tally.tiny],
        enlargement=statistics.median_low(tally.enlargements or [1]),
    )


def _require_room(folder: Path, count: int, row_bytes: int, size: Size) -> None:
    if count * row_bytes > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{count:,} images at {size} need {count * row_bytes / 1e9:.1f} GB, and {folder} has "
            f"{free / 1e9:.1f} GB free. Use a smaller --size, run `octavegan cache --clear`, "
            "or set OCTAVEGAN_CACHE."
        )


def _scale_notes(tally: _Tally, reading: Reading) -> dict[str, int]:
    bits, count = reading.bits, len(tally.digests)
    if tally.deep and reading.range:
        pairs = zip(reading.range[::2], reading.range[1::2], strict=True)
        note = f"deep: {', '.join(f'{a:g} to {b:g}' for a, b in pairs)} is read as black to white"
        return {f"{note}, which data.range can change": tally.deep}
    if tally.deep and bits and bits < 16:
        return {f"16-bit: read as {bits}-bit, which data.bits can change": tally.deep}
    peak = int(tally.levels["byte"].most) if "byte" in tally.levels else 0
    if tally.deep or not 0 < peak < DARK_BYTE:
        return {}
    if bits and bits < 8 and peak < 2**bits:
        return {f"read as {bits}-bit, as no value exceeds {peak}; data.bits=8 would not": count}
    advice = f"--set data.bits={peak.bit_length()} would brighten them"
    return {f"almost black, as no value exceeds {peak}: {advice}": count}


def _images(
    source: Source, size: Size, reading: Reading, tally: _Tally
) -> Iterator[tuple[int, Decoded]]:
    """The usable ones, each entered in the `tally`."""
    with console.progress_bar("Reading", len(source.names)) as advance:
        for index, result in enumerate(_decoded(source, size, reading)):
            if isinstance(result, MemoryError):  # not a skip, which would be cached
                raise InputError(
                    f"There is too little memory to read {source.names[index]}. "
                    "Make it smaller, or remove it."
                )
            if isinstance(result, Omitted):
                tally.notes[str(result)] += 1
            elif isinstance(result, Unusable):
                tally.skipped[index] = result
            else:
                tally.add(index, result)
                yield index, result
            if index % CHUNK_IMAGES == 0 or min(size) > THUMBNAIL_SIDE:
                advance(index + 1)


def _decoded(
    source: Source, size: Size, reading: Reading
) -> Iterator[Decoded | Unusable | MemoryError]:
    step = max(len(source.names) // EXAMINED, 1)

    def attempt(item: tuple[int, Payload | Unusable]) -> Decoded | Unusable | MemoryError:
        index, payload = item
        try:
            if isinstance(payload, Unusable):
                return payload
            return decode(payload, size, reading, index % step == 0)
        except MemoryError:
            return MemoryError()
        except Unusable as reason:
            return _bare(reason)

    is_small = (
        max(size) <= THUMBNAIL_SIDE
        and statistics.median_high(map(min, natural_sizes(source, GUESSED_FROM).sizes))
        <= THUMBNAIL_SIDE
    )
    mapped = map if is_small else in_parallel
    for results in mapped(lambda chunk: list(map(attempt, chunk)), _chunks(source, size)):
        yield from results


def _bare(reason: Unusable) -> Unusable:
    """A copy with no traceback, which would keep the image alive."""
    return type(reason)(str(reason), reason.transient)


def _chunks(source: Source, size: Size) -> Iterator[list[tuple[int, Payload | Unusable]]]:
    """Small images travel many at a time, or handing them over would cost more than decoding."""
    chunk: list[tuple[int, Payload | Unusable]] = []
    weight = 0
    for index in range(len(source.names)):
        try:
            chunk.append((index, payload := source.read(index)))
            weight += 3 * math.prod(size) + _bytes_held(payload)
        except Unusable as reason:
            chunk.append((index, _bare(reason)))
        # The first chunk ends where a guess is checked, so that little is decoded in vain.
        if len(chunk) == CHUNK_IMAGES or weight >= CHUNK_BYTES or index + 1 == GUESSED_FROM:
            yield chunk
            chunk, weight = [], 0
    yield chunk


def _bytes_held(payload: Payload) -> int:
    if isinstance(payload, Image.Image):
        return 4 * math.prod(payload.size)
    return len(payload) if isinstance(payload, bytes) else getattr(payload, "nbytes", 0)


def _close_gaps(file: IO[bytes], rows: list[int], row_bytes: int) -> None:
    """Moves `rows`, which ascend, to the front of the file."""
    for new, old in enumerate(rows):
        if new != old:
            file.seek(old * row_bytes)
            data = file.read(row_bytes)
            file.seek(new * row_bytes)
            file.write(data)
    file.truncate(len(rows) * row_bytes)
