"""Decodes each source once, and again only when its files change."""

import math
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from octavegan.config import Size
from octavegan.data import cache_size, sizing
from octavegan.data.build import build
from octavegan.data.cache_entry import (
    CacheEntry,
    is_whole,
    mark_whole,
    read_note,
    short_hash,
    write_note,
)
from octavegan.data.decoding.decode import Unusable, decode, pillow_limits
from octavegan.data.imageset import DataSettings, ImageSet
from octavegan.data.manifest import Manifest
from octavegan.data.rows import RowFile
from octavegan.data.sizing import SizeCheck, Survey
from octavegan.data.sources import arrays, locate
from octavegan.data.sources.source import Source, SourceSettings
from octavegan.errors import InputError
from octavegan.utils import console
from octavegan.utils.files import atomic_write

DECODER = 1  # raise it when the same files and settings would give another manifest
FIRST_LAYOUTS: dict[int | None, str] = {1: "-grey", 4: "-alpha"}  # by the channels asked for
MAX_OWN_SIDE = 1024
SKIPS_NAMED = 10


class _Stored(NamedTuple):
    path: Path
    manifest: Manifest
    size: Size


def prepare_any(data: Any, settings: DataSettings, check: SizeCheck | None = None) -> ImageSet:
    """A path, a built-in name, an array, a tensor or a Dataset.

    The automatic size is a square, unless there is a `check` and it allows the images' shape.
    """
    if isinstance(data, str | os.PathLike):
        return prepare(settings.with_overrides({"source": locate.locate(data)}), check=check)
    return _prepare_in_memory(data, settings.with_overrides({"source": None}), check)


def prepare(
    settings: DataSettings, last_fingerprint: str | None = None, check: SizeCheck | None = None
) -> ImageSet:
    """The images of `settings.source`. If that is gone, `last_fingerprint` finds their cache."""
    cache_size.limit()  # a bad one is refused before the work
    with CacheEntry(settings, last_fingerprint) as entry:
        size = settings.size or settings.automatic_size(_sizes(entry, settings), check)
        found = _cached(entry, size, settings) or _built(entry, size, settings, check)
        path, manifest, size = found
        pixels = np.memmap(path, np.uint8, "r", shape=_shape(manifest, size))
        file = RowFile(path, pixels.shape[1:])
        cache_size.hold(path.with_suffix(".json"), file)
    cache_size.trim()
    return replace(_image_set(pixels, manifest, settings, entry.fingerprint), file=file)


def own_size(data: Any) -> Size:
    """The size that the images have, brought within 4 to 1024 pixels."""
    if isinstance(data, str | os.PathLike):
        with CacheEntry(SourceSettings(source=locate.locate(data))) as entry:
            sizes = _noted(entry, "own-sizes", sizing.survey)
    else:
        sizes = sizing.survey(arrays.in_memory(data, SourceSettings())).sizes
    size = sizing.typical_size(sizes)
    return Size(*(max(round(side * min(MAX_OWN_SIDE / max(size), 1)), 4) for side in size))


def _sizes(entry: CacheEntry, settings: DataSettings, afresh: bool = False) -> list[Size]:
    what = f"sizes-{short_hash((settings.classes, settings.own_output))}"
    return _noted(entry, what, sizing.natural_sizes, afresh)


def _noted(
    entry: CacheEntry, what: str, survey: Callable[[Source], Survey], afresh: bool = False
) -> list[Size]:
    path = entry.path(f"{what}.json")
    if not afresh and (note := read_note(path)):
        return [Size(*size) for size in note["sizes"]]
    sizes, is_final = survey(entry.source)
    if is_final:
        write_note(path, {"sizes": sizes})
    return sizes


def _prefix(size: Size, settings: DataSettings) -> str:
    """Covers the settings that are never automatic. A manifest has the others."""
    fixed = settings.model_dump(include={"window", "bands", "fit", "resample", "own_output"})
    return f"{size}-{short_hash((DECODER, fixed))}"


def _cached(entry: CacheEntry, size: Size, settings: DataSettings) -> _Stored | None:
    for path, manifest in _candidates(entry, size, settings):
        is_usable = is_whole(path, manifest, manifest.planes * math.prod(size))
        if is_usable and not (entry.present and _has_recovered(entry, manifest, settings)):
            return _Stored(path, manifest, size)
    return None


def _candidates(
    entry: CacheEntry, size: Size, settings: DataSettings
) -> Iterator[tuple[Path, Manifest]]:
    labelling = "labelled" if settings.classes else "unlabelled"
    # Bits that were given can have hidden what would have decided them.
    depths = ("auto", "given") if settings.bits else ("auto",)
    stems = [f"{_prefix(size, settings)}-{a}-{b}" for a in ("any", labelling) for b in depths]
    found = [path for stem in stems for path in entry.folder.glob(entry.path(f"{stem}-*.rgb").name)]
    for path in sorted(found, key=lambda path: -path.stat().st_mtime):
        note = read_note(path.with_suffix(".json"))
        if note and (manifest := Manifest(**note)).was_read_as(settings):
            yield path, manifest
    if settings.version == 1:
        yield from _first_candidates(entry, size, settings, labelling)


def _first_candidates(
    entry: CacheEntry, size: Size, settings: DataSettings, labelling: str
) -> Iterator[tuple[Path, Manifest]]:
    """As the first versions named and wrote them. One may be all that is left of a run's data."""
    stem = f"{size}{FIRST_LAYOUTS.get(settings.channels, '')}"
    for depth, labels in product((f"-{settings.bits}bit", ""), ("", f"-{labelling}")):
        path = entry.path(f"{stem}{depth}{labels}.rgb")
        with suppress(TypeError):
            first = Manifest(**read_note(path.with_suffix(".json"), unsigned=True) or {})
            if settings.bits in (None, first.bits):
                bits = settings.bits if first.bits == 16 else first.bits
                yield path, replace(first, channels=settings.channels or 3, bits=bits)


def _has_recovered(entry: CacheEntry, manifest: Manifest, settings: DataSettings) -> bool:
    """Whether any file that was skipped for a passing cause can be read now."""
    if not (waiting := set(manifest.transient)):
        return False
    with pillow_limits():
        for index in (index for index, name in enumerate(entry.source.names) if name in waiting):
            try:
                decode(entry.source.read(index), Size(4, 4), settings)
            except Unusable as reason:
                if reason.transient:
                    waiting.discard(entry.source.names[index])
                    continue
            return True
    return bool(waiting)


def _built(
    entry: CacheEntry, size: Size, settings: DataSettings, check: SizeCheck | None
) -> _Stored:
    with atomic_write(built := entry.folder / "new.rgb") as scratch, scratch.open("w+b") as file:
        manifest = _build(entry.source, size, settings, file, entry.folder)
        own = set(manifest.own_output)
        others = len(manifest.names) - len(own) + len(manifest.transient)
        if own and others and not settings.own_output:
            # From the start again, since they have had a say in the size, scale and classes.
            own -= set(entry.open(left_out=own).names)
            sizes = _sizes(entry, settings, afresh=True)
            size = settings.size or settings.automatic_size(sizes, check)
            manifest = _build(entry.source, size, settings, file, entry.folder, len(own))
    labelling = "labelled" if settings.classes else "unlabelled"
    labelling = labelling if entry.source.split_by_labels else "any"
    depth = "given" if settings.bits else "auto"
    scale = short_hash((manifest.channels, manifest.bits, manifest.range))
    path = built.replace(entry.path(f"{_prefix(size, settings)}-{labelling}-{depth}-{scale}.rgb"))
    write_note(path.with_suffix(".json"), vars(manifest))
    mark_whole(path)
    entry.evict()  # only now: the old copy may be all that a run has left
    return _Stored(path, manifest, size)


def _prepare_in_memory(data: Any, settings: DataSettings, check: SizeCheck | None) -> ImageSet:
    """These have no fingerprint, so they are not cached."""
    source = arrays.in_memory(data, settings)
    size = settings.size or settings.automatic_size(sizing.natural_sizes(source).sizes, check)
    with tempfile.TemporaryFile() as file:  # lasts as long as its map, and no kill leaves it behind
        manifest = _build(source, size, settings, file, Path(tempfile.gettempdir()))
        pixels = np.memmap(file, np.uint8, "r", shape=_shape(manifest, size))
    cache_size.trim()  # of features and compiled steps
    return _image_set(pixels, manifest, settings, "")


def _build(
    source: Source,
    size: Size,
    settings: DataSettings,
    file: IO[bytes],
    folder: Path,
    passed_over: int = 0,
) -> Manifest:
    manifest = replace(build(source, size, settings, file, folder), passed_over=passed_over)
    if manifest.names:
        return manifest
    lines = [f"{skip['path']}: {skip['reason']}" for skip in manifest.skipped[:SKIPS_NAMED]]
    lines += [f"{console.counted(n, 'image')}, {note}" for note, n in manifest.notes.items()]
    lines += manifest.left_out()
    raise InputError(
        f"There is no usable image in {settings.source or 'the data'}. Give images such as JPEG, "
        "PNG, WebP, HEIC or TIFF files, with their usual suffixes."
        + "".join(f"\n  {line}" for line in lines)
    )


def _image_set(
    pixels: np.ndarray, manifest: Manifest, settings: DataSettings, fingerprint: str
) -> ImageSet:
    channels = settings.channels or (1 if manifest.is_grey else manifest.channels)
    return ImageSet(pixels[..., :channels], manifest, fingerprint, settings)


def _shape(manifest: Manifest, size: Size) -> tuple[int, int, int, int]:
    return len(manifest.names), size.height, size.width, manifest.planes
