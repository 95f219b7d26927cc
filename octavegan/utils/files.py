"""Writing files whole or not at all, and showing their names safely."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from platformdirs import user_cache_path

from octavegan.errors import InputError

AnyPath = str | os.PathLike[str]

PARTIAL = ".partial"
RENAME_TRIES = 100
MAX_NAME_BYTES = 255


@contextmanager
def atomic_write(path: Path, sync: bool = True) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` if the block ends well.

    The scratch name is fixed, so what a killed process left does not pile up.
    Without `sync`, which is slow for many small files, a power cut may still leave `path` empty.
    """
    require_no_symlink(path)
    scratch = _hidden(path, PARTIAL)
    scratch.unlink(missing_ok=True)
    try:
        yield scratch
        if sync:
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
        _rename(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def _hidden(path: Path, suffix: str) -> Path:
    name = f".{path.name}{suffix}"
    if len(encoded := os.fsencode(name)) > MAX_NAME_BYTES:
        name = f".{hashlib.sha256(encoded).hexdigest()}{suffix}"
    return path.with_name(name)


def require_no_symlink(path: Path) -> None:
    """Writing through it would change a file elsewhere, and replacing it would leave that stale."""
    if path.is_symlink():
        raise InputError(
            f"{path} is a link to {path.readlink()}, and links are neither written through nor "
            "replaced. Write to another path, or put a real file in the link's place."
        )


def _rename(scratch: Path, path: Path) -> None:
    """Windows refuses for as long as a reader or a virus scanner has either file open."""
    for _ in range(RENAME_TRIES if os.name == "nt" else 0):
        with suppress(PermissionError):
            scratch.replace(path)
            return
        time.sleep(0.1)
    scratch.replace(path)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def unused(path: Path) -> Path:
    """`path` with the first number, from -001 up, that no file has yet."""
    return next(candidate for candidate in _numbered(path) if not os.path.lexists(candidate))


@contextmanager
def reserved(path: Path) -> Iterator[Path]:
    """As `unused`, and until the block ends no other process is given the same name."""
    for candidate in _numbered(path):
        if os.path.lexists(candidate):
            continue
        try:
            (hold := _hidden(candidate, f".reserved{PARTIAL}")).touch(exist_ok=False)
        except FileExistsError:
            continue
        try:
            if not os.path.lexists(candidate):  # its holder may have just finished
                yield candidate
                return
        finally:
            hold.unlink(missing_ok=True)


def _numbered(path: Path) -> Iterator[Path]:
    return (path.with_stem(f"{path.stem}-{number:03}") for number in count(1))


def expanded(path: AnyPath) -> Path:
    """With ~ as the home folder. `Path.expanduser` fails on a name such as ~draft.png."""
    if "\0" in (text := os.fsdecode(path)):
        raise InputError(
            f"{text!r:.60} holds a null character, and is no path. Give a file's name."
        )
    return Path(os.path.expanduser(text))  # noqa: PTH111


def cache_root() -> Path:
    return expanded(os.environ.get("OCTAVEGAN_CACHE") or user_cache_path("octavegan"))


def printable(text: str) -> str:
    """Escapes control characters and undecodable bytes, which a file's name may hold."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
