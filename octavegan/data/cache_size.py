"""Keeps the whole cache within a limit, by removing what was used least recently."""

import hashlib
import os
import re
import shutil
import time
import uuid
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from filelock import FileLock, Timeout

from octavegan.errors import InputError
from octavegan.utils import console
from octavegan.utils.files import cache_root

DEFAULT_GB = 20
# Only such names are ever removed, since OCTAVEGAN_CACHE may be a folder with other things in it.
OWN_NAMES = {
    "data": r"[0-9a-f]{24}",
    "features": r"\.?[0-9a-f]{24}\.safetensors(\.partial)?",
    "compiled": r"[0-9a-f]{24}",
    "downloads": r"\.?(cifar-10-python|stl10_binary)\.tar\.gz(\.partial)?",
}
LEASES = ".in-use"
LEASE_SECONDS = 60  # a younger lease may be one that is about to be locked


class Item(NamedTuple):
    """What is removed as one."""

    part: str  # a key of OWN_NAMES
    paths: tuple[Path, ...]  # the first is the one that its users hold
    lock: Path  # held by whoever is writing it
    bytes: int
    used: float


def limit() -> float:
    """In bytes."""
    text = os.environ.get("OCTAVEGAN_CACHE_GB") or str(DEFAULT_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(
        f"OCTAVEGAN_CACHE_GB is {text!r}. Set it to a number of gigabytes, such as 50."
    )


def hold(path: Path, owner: object) -> None:
    """Marks `path` as just used, and keeps it for as long as `owner` lives.

    Each holder locks a file of its own, which the system releases if the process dies.
    """
    (folder := cache_root() / LEASES).mkdir(parents=True, exist_ok=True)
    lease = FileLock(folder / f"{_lease_name(path)}-{uuid.uuid4().hex}", thread_local=False)
    lease.acquire()
    weakref.finalize(owner, _release, lease, os.getpid())
    with suppress(OSError):
        os.utime(path)


def items() -> list[Item]:
    """The least recently used first."""
    return sorted((item for part in OWN_NAMES for item in _items(part)), key=lambda item: item.used)


def trim() -> None:
    most = limit()
    if freed := _remove_down_to(most):
        console.say(
            f"The cache was over its limit of {amount(most)}, so {amount(freed)} not in use were "
            "removed. OCTAVEGAN_CACHE_GB sets the limit."
        )


def clear() -> int:
    return _remove_down_to(-1)


def _remove_down_to(most: float) -> int:
    """Spares all that a living process uses. Returns the bytes freed."""
    found, freed = items(), 0
    total = sum(item.bytes for item in found)
    for item in found:
        if total - freed > most and _remove(item):
            freed += item.bytes
    return freed


def is_held(path: Path) -> bool:
    for file in (cache_root() / LEASES).glob(f"{_lease_name(path)}-*"):
        try:
            is_old = time.time() - file.stat().st_mtime > LEASE_SECONDS
            with FileLock(file, blocking=False):
                pass
            if is_old:  # of a process that was killed
                file.unlink(missing_ok=True)
        except Timeout:
            return True
        except FileNotFoundError:
            continue
    return False


def delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def amount(count: float) -> str:
    unit, size = ("GB", 1e9) if count >= 1e9 else ("MB", 1e6) if count >= 1e6 else ("kB", 1e3)
    return f"{count / size:,.1f} {unit}"


def _lease_name(path: Path) -> str:
    """The same wherever the cache is mounted."""
    return hashlib.sha256(os.fsencode(f"{path.parent.name}/{path.name}")).hexdigest()[:24]


def _release(lease: FileLock, process: int) -> None:
    if os.getpid() == process:  # a forked child shares the lock
        lease.release()
        with suppress(OSError):
            Path(lease.lock_file).unlink()


def _items(part: str) -> Iterator[Item]:
    for path in (cache_root() / part).glob("*"):
        if not re.fullmatch(OWN_NAMES[part], path.name):
            continue
        lock = path.with_name(f"{path.name.lstrip('.').removesuffix('.partial')}.lock")
        # A source's folder has a file of pixels and a manifest for each size.
        large = (
            [file for file in path.glob("*") if file.suffix != ".json"] if part == "data" else []
        )
        pairs: list[tuple[Path, ...]] = [(file.with_suffix(".json"), file) for file in large]
        for paths in pairs or [(path,)]:
            stats = [stat for each in paths for stat in _stats(each)]
            used = max((stat.st_mtime for stat in stats), default=0)
            size = sum(stat.st_size for stat in stats if S_ISREG(stat.st_mode))
            yield Item(part, paths, lock, size, used)


def _stats(path: Path) -> Iterator[os.stat_result]:
    with suppress(OSError):  # another process may be removing it
        yield path.lstat()
        if not path.is_symlink():
            yield from (each.lstat() for each in path.rglob("*"))


def _remove(item: Item) -> bool:
    # Windows also keeps a file that any process has open.
    with suppress(Timeout, OSError), FileLock(item.lock, blocking=False):
        if is_held(item.paths[0]):
            return False
        for path in reversed(item.paths):
            delete(path)
        folder = item.paths[0].parent
        if len(item.paths) > 1 and all(path.suffix == ".json" for path in folder.iterdir()):
            delete(folder)
        return True
    return False
