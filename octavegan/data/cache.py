"""Decodes each source once, and again only when its files change.

Each source has a folder in the cache. Its files are named `<stamp>-<what>`, and the stamp
covers the source's fingerprint and the version of the decoding rules.
"""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from octavegan.config import Size
from octavegan.data import arrays, locate
from octavegan.data.build import Contents, build, typical_side
from octavegan.data.imageset import DataSettings, ImageSet
from octavegan.data.source import Source
from octavegan.errors import InputError
from octavegan.files import replacing, write_text

CACHE_VERSION = 1  # raise it when the same files would decode to other pixels


def prepare(settings: DataSettings, last_fingerprint: str | None = None) -> ImageSet:
    """The images of `settings.source`. If that is gone, `last_fingerprint` finds their cache."""
    location = settings.source
    assert location is not None
    present = location in locate.NAMES or Path(location).exists()
    fingerprint = locate.fingerprint(location) if present else last_fingerprint or ""
    folder = (
        locate.cache_root() / "data" / hashlib.sha256(ascii(location).encode()).hexdigest()[:24]
    )
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)  # private, as the pictures may be
    stamp = f"v{CACHE_VERSION}.{fingerprint}"

    with FileLock(f"{folder}.lock"), ExitStack() as stack:

        @cache
        def source() -> Source:
            if not present:
                raise InputError(f"The data is no longer at {location}. Name it with --data.")
            return stack.enter_context(locate.opened(location, settings.classes, folder))

        size = settings.size or settings.size_for(_side(folder / f"{stamp}-side.json", source))
        shared = folder / f"{stamp}-{size}{'-grey' if settings.channels == 1 else ''}"
        split = Path(f"{shared}-{'labelled' if settings.classes else 'unlabelled'}")
        for stem in (shared, split):
            if contents := _read_entry(stem, size):
                break
        else:
            stem = split if source().split_by_labels else shared
            with replacing(Path(f"{stem}.rgb")) as scratch:
                contents = _build(source(), size, settings, scratch, location)
            write_text(Path(f"{stem}.json"), json.dumps(vars(contents)))
            stack.close()  # the source may have scratch files in the folder
            _evict(folder, keep=stamp)  # only now: the old copy may be all that a run has left
        pixels = np.memmap(f"{stem}.rgb", np.uint8, "r", shape=_shape(contents, size))
    return _image_set(pixels, contents, settings, fingerprint)


def prepare_in_memory(data: Any, settings: DataSettings) -> ImageSet:
    """An array, a tensor or a Dataset. These have no fingerprint, so they are not cached."""
    if hasattr(data, "shape") and hasattr(data, "dtype"):
        source = arrays.from_array(arrays.as_array(data))
    elif hasattr(data, "__len__") and hasattr(data, "__getitem__"):
        source = arrays.from_dataset(data, settings.classes)
    else:
        raise InputError(
            f"Cannot read images from a {type(data).__name__}. "
            "Give a path, an array, or a Dataset that has a length."
        )
    size = settings.size or settings.size_for(typical_side(source))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "pixels.rgb"
        contents = _build(source, size, settings, path, "the data")
        pixels = np.fromfile(path, np.uint8).reshape(_shape(contents, size))
    return _image_set(pixels, contents, settings, "")


def _build(source: Source, size: Size, settings: DataSettings, path: Path, name: str) -> Contents:
    contents = build(source, size, settings.channels == 1, path)
    if not contents.names:
        skips = "".join(f"\n  {skip['path']}: {skip['reason']}" for skip in contents.skipped[:10])
        raise InputError(
            f"There is no usable image in {name}. Give images such as JPEG, PNG, WebP, HEIC or "
            f"TIFF files, with their usual suffixes.{skips}"
        )
    return contents


def _image_set(
    pixels: np.ndarray, contents: Contents, settings: DataSettings, fingerprint: str
) -> ImageSet:
    channels = settings.channels or (1 if contents.grey else 3)
    return ImageSet(pixels[..., :channels], contents, fingerprint, settings)


def _shape(contents: Contents, size: Size) -> tuple[int, int, int, int]:
    return len(contents.names), size.height, size.width, 3


def _side(path: Path, source: Callable[[], Source]) -> int:
    if not path.exists():
        write_text(path, json.dumps(typical_side(source())))
    return json.loads(path.read_text())


def _read_entry(stem: Path, size: Size) -> Contents | None:
    """None unless the entry is whole; cleaning tools remove a cache's files one by one."""
    with suppress(OSError, ValueError):
        contents = Contents(**json.loads(Path(f"{stem}.json").read_text()))
        if Path(f"{stem}.rgb").stat().st_size == np.prod(_shape(contents, size)):
            return contents
    return None


def _evict(folder: Path, keep: str) -> None:
    """Removes the pixels of files that have since changed, and what a killed build left."""
    for path in folder.iterdir():
        if not path.name.startswith(f"{keep}-"):
            with suppress(OSError):  # Windows keeps a file that another run has mapped
                shutil.rmtree(path) if path.is_dir() else path.unlink()
