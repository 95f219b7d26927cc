"""Decodes each source once, and again only when its files change.

Each source has a folder in the cache. Its files are named `<stamp>-<what>`, and the stamp
covers the source's fingerprint and the version of the decoding rules.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from filelock import FileLock

from octavegan.config import Size
from octavegan.data import arrays, locate
from octavegan.data.build import Manifest, build, planes, typical_side, typical_size
from octavegan.data.imageset import DataSettings, ImageSet
from octavegan.data.rows import RowFile
from octavegan.data.source import Source, SourceSettings
from octavegan.errors import InputError
from octavegan.utils.files import atomic_write, cache_root, write_text

CACHE_VERSION = 1  # raise it when the same files would decode to other pixels
LAYOUTS: dict[int | None, str] = {1: "-grey", 4: "-alpha"}  # by the channels asked for
MAX_OWN_SIDE = 1024

T = TypeVar("T")


def prepare_any(data: Any, settings: DataSettings) -> ImageSet:
    """A path, a built-in name, an array, a tensor or a Dataset."""
    if isinstance(data, str | os.PathLike):
        return prepare(settings.with_overrides({"source": locate.locate(data)}))
    return _prepare_in_memory(data, settings.with_overrides({"source": None}))


def prepare(settings: DataSettings, last_fingerprint: str | None = None) -> ImageSet:
    """The images of `settings.source`. If that is gone, `last_fingerprint` finds their cache."""
    assert settings.source is not None
    with _CacheEntry(settings, last_fingerprint) as entry:
        size = settings.size or settings.size_for(entry.noted("side", typical_side))
        depth = f"-{settings.bits}bit" if settings.bits else ""
        shared = entry.path(f"{size}{LAYOUTS.get(settings.channels, '')}{depth}")
        split = Path(f"{shared}-{'labelled' if settings.classes else 'unlabelled'}")
        for stem in (shared, split):
            manifest = _read_entry(stem, size, settings)
            if manifest:
                break
        else:
            stem = split if entry.source.split_by_labels else shared
            with atomic_write(Path(f"{stem}.rgb")) as scratch:
                manifest = _build(entry.source, size, settings, scratch, settings.source)
            write_text(Path(f"{stem}.json"), json.dumps(vars(manifest)))
            entry.evict()  # only now: the old copy may be all that a run has left
        pixels = np.memmap(f"{stem}.rgb", np.uint8, "r", shape=_shape(manifest, size, settings))
        file = RowFile(Path(f"{stem}.rgb"), pixels.shape[1:])
    return replace(_image_set(pixels, manifest, settings, entry.fingerprint), file=file)


def own_size(data: Any) -> Size:
    """The size that the images have, brought within 4 to 1024 pixels."""
    if isinstance(data, str | os.PathLike):
        with _CacheEntry(SourceSettings(source=locate.locate(data))) as entry:
            size = entry.noted("size", typical_size)
    else:
        size = typical_size(arrays.in_memory(data, SourceSettings()))
    return Size(*(max(round(side * min(MAX_OWN_SIDE / max(size), 1)), 4) for side in size))


class _CacheEntry(ExitStack):
    """One source's folder in the cache, locked while in use."""

    def __init__(self, settings: SourceSettings, last_fingerprint: str | None = None) -> None:
        super().__init__()
        self.settings = settings
        self.location = location = cast(str, settings.source)
        self.present = location in locate.NAMES or Path(location).exists()
        self.fingerprint = locate.fingerprint(location) if self.present else last_fingerprint or ""
        name = hashlib.sha256(ascii(location).encode()).hexdigest()[:24]
        self.folder = cache_root() / "data" / name
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)  # private, as pictures may be
        self.enter_context(FileLock(f"{self.folder}.lock"))
        self._opened = self.enter_context(ExitStack())

    def path(self, what: str) -> Path:
        return self.folder / f"v{CACHE_VERSION}.{self.fingerprint}-{what}"

    @cached_property
    def source(self) -> Source:
        if not self.present:
            raise InputError(f"The data is no longer at {self.location}. Name it with --data.")
        return self._opened.enter_context(locate.opened(self.settings, self.folder))

    def noted(self, what: str, measure: Callable[[Source], T]) -> T:
        if not (path := self.path(f"{what}.json")).exists():
            write_text(path, json.dumps(measure(self.source)))
        return json.loads(path.read_text())

    def evict(self) -> None:
        """Removes the pixels of files that have since changed, and what a killed build left."""
        self._opened.close()  # the source may have scratch files in the folder
        for path in self.folder.iterdir():
            if not path.name.startswith(self.path("").name):
                with suppress(OSError):  # Windows keeps a file that another run has mapped
                    shutil.rmtree(path) if path.is_dir() else path.unlink()


def _prepare_in_memory(data: Any, settings: DataSettings) -> ImageSet:
    """These have no fingerprint, so they are not cached."""
    source = arrays.in_memory(data, settings)
    size = settings.size or settings.size_for(typical_side(source))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "pixels.rgb"
        manifest = _build(source, size, settings, path, "the data")
        pixels = np.fromfile(path, np.uint8).reshape(_shape(manifest, size, settings))
    return _image_set(pixels, manifest, settings, "")


def _build(source: Source, size: Size, settings: DataSettings, path: Path, name: str) -> Manifest:
    manifest = build(source, size, settings.channels, path, settings.bits)
    if not manifest.names:
        skips = "".join(f"\n  {skip['path']}: {skip['reason']}" for skip in manifest.skipped[:10])
        raise InputError(
            f"There is no usable image in {name}. Give images such as JPEG, PNG, WebP, HEIC or "
            f"TIFF files, with their usual suffixes.{skips}"
        )
    return manifest


def _image_set(
    pixels: np.ndarray, manifest: Manifest, settings: DataSettings, fingerprint: str
) -> ImageSet:
    channels = settings.channels or (1 if manifest.grey else 3)
    return ImageSet(pixels[..., :channels], manifest, fingerprint, settings)


def _shape(manifest: Manifest, size: Size, settings: DataSettings) -> tuple[int, int, int, int]:
    return len(manifest.names), size.height, size.width, planes(settings.channels)


def _read_entry(stem: Path, size: Size, settings: DataSettings) -> Manifest | None:
    """None unless the entry is whole; cleaning tools remove a cache's files one by one."""
    with suppress(OSError, ValueError, TypeError):
        manifest = Manifest(**json.loads(Path(f"{stem}.json").read_text()))
        if Path(f"{stem}.rgb").stat().st_size == np.prod(_shape(manifest, size, settings)):
            return manifest
    return None
