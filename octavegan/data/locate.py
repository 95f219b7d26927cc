"""Turns DATA, as typed, into a Source, and notices when it changes."""

import hashlib
import os
import posixpath
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from octavegan.data import arrays, containers, datasets, demo
from octavegan.data.containers import Member
from octavegan.data.decode import SUFFIXES, Payload, Unusable, pillow_limits, short_side
from octavegan.data.source import Source, SourceSettings, folder_classes
from octavegan.errors import InputError
from octavegan.storage.run_dir import is_run_folder
from octavegan.utils.files import AnyPath, cache_root

NAMES = ("demo", *datasets.DOWNLOADS)
# Pictures that cannot be read are named, where other files are passed over.
UNREADABLE = frozenset(
    {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2", ".exr", ".jxl", ".psd", ".svg"}
)
CANDIDATES = SUFFIXES | UNREADABLE | {""}  # browsers often save pictures with no suffix
MAX_MEMBER_BYTES = 2 * 2**30
SPOOLED_FROM_BYTES = 64 * 2**20  # a larger member is unpacked to disk


def locate(data: AnyPath) -> str:
    """A built-in name or an absolute path, which means the same from any folder."""
    path = Path(data).expanduser()
    if data in NAMES and (not path.exists() or is_run_folder(path)):
        return str(data)
    if not os.fspath(data) or not path.exists():
        raise InputError(
            f"There is no file or folder {os.fspath(data)!r}. Give a folder of images, a .zip or "
            f".tar of them, a .npy or .npz file, or one of: {', '.join(NAMES)}."
        )
    if is_run_folder(path):
        raise InputError(f"{path} is a run, not data. Give the images, or use `octavegan resume`.")
    return str(path.resolve())


def fingerprint(location: str, labels: str | None = None) -> str:
    """Changes whenever a file is added, removed, renamed or rewritten. Reads no contents."""
    if location in NAMES:
        return f"v{demo.VERSION}" if location == "demo" else "official"
    path = Path(location)
    files = containers.walk(path) if path.is_dir() else [("", path.stat())]
    if labels:
        files = [*files, ("", Path(labels).stat())]
    digest = hashlib.sha256()
    for name, stat in files:
        if _suffix(name) in CANDIDATES or datasets.is_part(name):
            # ctime catches a replacement that keeps its size and modification time.
            digest.update(ascii((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return digest.hexdigest()[:24]


@contextmanager
def opened(settings: SourceSettings, scratch: Path) -> Iterator[Source]:
    location, labelled = str(settings.source), settings.classes
    if location == "demo":
        yield demo.demo_source()
        return
    named = location in datasets.DOWNLOADS
    path = datasets.download(location, cache_root() / "downloads") if named else Path(location)
    if path.is_dir() or containers.is_archive(path):
        with containers.members(path) as members, ExitStack() as stack:
            yield datasets.recognise(members, labelled, scratch, stack) or _image_files(members)
    elif path.suffix.lower() in (".npy", ".npz"):
        yield arrays.from_file(path, labelled)
    else:
        raise InputError(
            f"{path} is a single file. Give the folder that holds the images, "
            "a .zip or .tar of them, or a .npy or .npz file."
        )


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _read(member: Member) -> Payload:
    if _suffix(member.name) in UNREADABLE:
        raise Unusable("this format is not read: export it as JPEG, PNG or TIFF")
    if member.path:
        return member.path
    if member.size > MAX_MEMBER_BYTES:
        raise Unusable(f"larger than the limit of {MAX_MEMBER_BYTES >> 30} GiB in an archive")
    try:
        with member.open() as file:
            if member.size <= SPOOLED_FROM_BYTES:
                return file.read()
            short_side(file)  # what is no image is not worth unpacking
            file.seek(0)
            shutil.copyfileobj(file, spool := tempfile.TemporaryFile(dir=cache_root()))  # noqa: SIM115
            return spool
    except (*containers.DAMAGE, NotImplementedError) as error:
        raise Unusable(f"cannot be unpacked: {error}") from None


def _is_picture(member: Member) -> bool:
    if suffix := _suffix(member.name):
        return suffix in CANDIDATES
    try:
        with pillow_limits():
            return short_side(_read(member)) > 0
    except Unusable:
        return False


def _image_files(members: Sequence[Member]) -> Source:
    pictures, others = [], Counter[str]()
    for member in members:
        if _is_picture(member):
            pictures.append(member)
        else:
            others[_suffix(member.name) or "no suffix"] += 1
    names = [member.name for member in pictures]
    return Source(
        names=names,
        read=lambda index: _read(pictures[index]),
        classes=folder_classes(names),
        sort=True,
        ignored=dict(others),
    )
