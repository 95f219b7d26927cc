"""One source's folder in the cache. Nothing is read from it without a check for damage.

Its files are named `<stamp>-<what>`, and the stamp covers the source's fingerprint.
"""

import hashlib
import json
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, cast

from filelock import FileLock

from octavegan.data import cache_size
from octavegan.data.manifest import Manifest
from octavegan.data.sources import datasets, locate
from octavegan.data.sources.source import Source, SourceSettings
from octavegan.errors import InputError
from octavegan.utils.files import cache_root, write_text

ALWAYS_HASHED_BYTES = 64 * 2**20  # a larger file is hashed again only if it has been touched


class CacheEntry(ExitStack):
    """Locked while in use."""

    def __init__(self, settings: SourceSettings, last_fingerprint: str | None = None) -> None:
        super().__init__()
        self.settings = settings
        self.location = location = cast(str, settings.source)
        self.present = location in locate.NAMES or Path(location).exists()
        self.fingerprint = last_fingerprint or ""
        if self.present:
            self.fingerprint = locate.fingerprint(location, settings.labels, settings.first_rules)
        key = location if settings.first_rules else (location, settings.cache_tag())
        self.folder = cache_root() / "data" / short_hash(key, 24)
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        self.enter_context(FileLock(f"{self.folder}.lock"))
        self.folder.mkdir(exist_ok=True, mode=0o700)  # private, as pictures may be
        self._opened = self.enter_context(ExitStack())
        self._source: Source | None = None

    def path(self, what: str) -> Path:
        return self.folder / f"v{self.settings.version}.{self.fingerprint}-{what}"

    @property
    def source(self) -> Source:
        return self._source or self.open()

    def open(self, left_out: Collection[str] = ()) -> Source:
        if not self.present:
            raise InputError(f"The data is no longer at {self.location}. Name it with --data.")
        self._opened.close()
        if self.location in datasets.DOWNLOADS:
            name = datasets.DOWNLOADS[self.location][0].rpartition("/")[2]
            cache_size.hold(cache_root() / "downloads" / name, self)
        opened = locate.opened(self.settings, self.folder, left_out)
        self._source = self._opened.enter_context(opened)
        return self._source

    def evict(self) -> None:
        """Removes the pixels of files that have since changed, and what a killed build left."""
        self._opened.close()  # the source may have scratch files in the folder
        for path in self.folder.iterdir():
            is_stale = not path.name.startswith(self.path("").name)
            if is_stale and not cache_size.is_held(path.with_suffix(".json")):
                with suppress(OSError):  # Windows keeps a file that another run has mapped
                    cache_size.delete(path)


def short_hash(value: object, digits: int = 12) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:digits]


def write_note(path: Path, note: dict[str, Any]) -> None:
    text = json.dumps(note)
    write_text(path, f"{text}\n{hashlib.sha256(text.encode()).hexdigest()}")


def read_note(path: Path, unsigned: bool = False) -> dict[str, Any] | None:
    """None unless it is whole. The first versions wrote theirs `unsigned`, with no checksum."""
    with suppress(OSError, ValueError):
        text, _, checksum = path.read_bytes().partition(b"\n")
        if unsigned or checksum.decode() == hashlib.sha256(text).hexdigest():
            return json.loads(text)
    return None


def mark_whole(pixels: Path) -> None:
    write_note(pixels.with_suffix(".checked.json"), _state(pixels))


def is_whole(pixels: Path, manifest: Manifest, row_bytes: int) -> bool:
    """Cleaning tools remove a cache's files one by one, and a crash can leave zeros in them."""
    with suppress(OSError), pixels.open("rb") as file:
        state = _state(pixels)
        if state["bytes"] != len(manifest.names) * row_bytes:
            return False
        is_untouched = read_note(pixels.with_suffix(".checked.json")) == state
        if is_untouched and state["bytes"] > ALWAYS_HASHED_BYTES:
            return True
        digest = hashlib.sha256()
        while row := file.read(row_bytes):
            digest.update(hashlib.sha256(row).digest())
        if digest.hexdigest() == manifest.digest:
            if not is_untouched:
                mark_whole(pixels)
            return True
    return False


def _state(path: Path) -> dict[str, int]:
    stat = path.stat()
    return {"bytes": stat.st_size, "modified": stat.st_mtime_ns, "changed": stat.st_ctime_ns}
