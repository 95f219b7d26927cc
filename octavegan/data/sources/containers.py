"""Folders and archives, as lists of named files. Nothing is ever unpacked by name."""

import errno
import io
import lzma
import os
import posixpath
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from octavegan.data.decoding.decode import is_transient
from octavegan.data.sources.source import SourceSettings
from octavegan.errors import InputError, first_line
from octavegan.storage.run_dir import Run

ZIP_NAMES_ARE_UTF8 = 0x800
LITTER_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError)
RUN_FILES = {Run(Path()).config.name, Run(Path()).log.name}
EXPERIMENT_FILES = {"experiment.json", "results.json", "table.md"}
STUDY_FILE, STUDY_PLOT = "study.sqlite", "results.png"


class Member(NamedTuple):
    name: str  # relative, with forward slashes
    size: int
    open: Callable[[], IO[bytes]]  # in an archive, quick only in the order listed
    path: Path | None = None  # if it is an ordinary file

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1].lower()


class Listing(NamedTuple):
    members: list[Member]
    remarks: list[str]  # on the folders that were not entered


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", *TAR_SUFFIXES))


@contextmanager
def listing(path: Path, settings: SourceSettings) -> Iterator[Listing]:
    """The files of a folder or an archive, less system litter and the product's own folders."""
    if path.is_dir():
        files, remarks = walk(path, settings.first_rules)
        yield Listing([file_member(path / name, name, stat) for name, stat in files], remarks)
        return
    with refusing_damage(path):
        is_zip = path.suffix.lower() == ".zip"
        archive = _open_zip(path, settings.zip_encoding) if is_zip else tarfile.open(path)  # noqa: SIM115
    with archive:
        with refusing_damage(path):
            found = (
                _zip(archive, settings) if isinstance(archive, zipfile.ZipFile) else _tar(archive)
            )
            tidy = [member._replace(name=_relative(member.name)) for member in found]
        # A name that an archive repeats stands for its last copy.
        named = {m.name: m for m in tidy if not any(map(_is_litter, m.name.split("/")))}
        own = set() if settings.first_rules else _own_output_among(named)
        remarks = ["runs and other folders that octavegan wrote are passed over"] if own else []
        yield Listing([member for name, member in named.items() if name not in own], remarks)


def file_member(path: Path, name: str, stat: os.stat_result) -> Member:
    return Member(name, stat.st_size, lambda: path.open("rb"), path)


def on_disk(member: Member, scratch: Path, stack: ExitStack) -> Path:
    """For readers that jump about in a file. An archive's member is unpacked into `scratch`."""
    if member.path:
        return member.path
    if member.size > shutil.disk_usage(scratch).free:
        raise OSError(errno.ENOSPC, f"There is no room to unpack {member.name}", str(scratch))
    path = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch))) / "member"
    with refusing_damage(member.name), member.open() as packed, path.open("wb") as file:
        shutil.copyfileobj(packed, file)
    return path


def walk(
    root: Path, first_rules: bool = False
) -> tuple[list[tuple[str, os.stat_result]], list[str]]:
    """Each file below `root` by relative name, and remarks. Each real folder is entered once.

    By the first rules, a folder is entered by every way that is not a circle.
    """
    files, remarks, entered = [], [], set[Path]()
    # Links wait until the end, so that a folder goes by its own name.
    waiting = deque([(str(root), "", frozenset[Path]())])
    while waiting:
        folder, prefix, above = waiting.popleft()
        real = Path(os.path.realpath(folder))
        if first_rules and real in above:
            continue
        if not first_rules and (real in entered or any(map(real.__eq__, _parents(above)))):
            remarks.append(f"left out {prefix}: a link to a parent, or to a folder that is read")
            continue
        entered.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except PermissionError as error:
            if not prefix:
                raise
            remarks.append(f"left out {prefix}: {error.strerror}")
            continue
        names = {entry.name for entry in entries}
        own = names if names >= RUN_FILES else set() if first_rules else _own_output_in(names)
        for entry in entries:
            if _is_litter(entry.name) or (prefix and entry.name in own):
                continue
            # Unlike the entry's own tests, these take a link in a circle for a broken one.
            is_link = entry.is_symlink()
            if os.path.isdir(entry) if is_link else entry.is_dir():  # noqa: PTH112
                inner = (entry.path, f"{prefix}{entry.name}/", above | {real})
                waiting.append(inner) if is_link else waiting.appendleft(inner)
            elif is_link or entry.is_file():  # a broken link is listed, to be named when skipped
                is_whole = not is_link or os.path.isfile(entry)  # noqa: PTH113
                if is_whole or "." in entry.name:
                    files.append((prefix + entry.name, entry.stat(follow_symlinks=is_whole)))
                else:  # it may be to a folder on a drive that is not mounted
                    remarks.append(f"left out {prefix}{entry.name}: a broken link")
    return sorted(files, key=lambda file: file[0].split("/")), remarks


def _parents(folders: Iterable[Path]) -> Iterator[Path]:
    return (parent for folder in folders for parent in folder.parents)


def _own_output_in(names: set[str]) -> set[str]:
    """Of a folder's entries, those that the product wrote. They would be taken for data."""
    if names >= RUN_FILES or names >= EXPERIMENT_FILES:
        return names
    return {STUDY_PLOT} if STUDY_FILE in names else set()


def _own_output_among(paths: Collection[str]) -> set[str]:
    entries = defaultdict(set)
    for path in paths:
        for folder, name in _steps(path):
            entries[folder].add(name)
    own = {(folder, name) for folder, names in entries.items() for name in _own_output_in(names)}
    return {path for path in paths if not own.isdisjoint(_steps(path))} if own else set()


def _steps(path: str) -> Iterator[tuple[tuple[str, ...], str]]:
    parts = tuple(path.split("/"))
    return ((parts[:depth], name) for depth, name in enumerate(parts))


def _is_litter(part: str) -> bool:
    return not part or part.startswith(".") or part in LITTER_FOLDERS


def _relative(name: str) -> str:
    """Drops the parts of an archive's name that could lead out of a folder."""
    parts = name.replace("\\", "/").split("/")
    return "/".join(p for p in parts if p not in ("", ".", "..") and not p.endswith(":"))


def _open_zip(path: Path, encoding: str | None) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path, metadata_encoding=encoding)
    except (LookupError, UnicodeError):
        raise InputError(
            f"The names in {path} are not in {encoding or 'UTF-8'}. Set data.zip_encoding to a "
            "code page such as cp850, cp866, cp932 or gbk, or unpack it and give the folder."
        ) from None


def _zip(archive: zipfile.ZipFile, settings: SourceSettings) -> Iterator[Member]:
    for info in archive.infolist():
        if info.flag_bits & 1:
            raise InputError(f"{archive.filename} needs a password. Unpack it and give the folder.")
        name = info.filename
        # macOS writes UTF-8 without saying so. zipfile may have found a Unicode name instead.
        as_stored = name == info.orig_filename.replace(os.sep, "/")
        if as_stored and not (info.flag_bits & ZIP_NAMES_ARE_UTF8 or settings.zip_encoding):
            name = info.orig_filename.encode("cp437").decode("utf-8", "surrogateescape")
            if not settings.first_rules:  # in East Asian code pages, this is half of a letter
                name = re.sub(r"(?<=[\udc80-\udcff])\\", "%5C", name)
        if not info.is_dir():
            yield Member(name, info.file_size, partial(archive.open, info))


def _tar(archive: tarfile.TarFile) -> Iterator[Member]:
    def contents(info: tarfile.TarInfo) -> IO[bytes]:
        try:
            return archive.extractfile(info) or io.BytesIO()
        except (KeyError, RecursionError):
            raise OSError("a link to a file that is not in the archive") from None

    for info in archive:
        if info.isfile() or info.islnk() or info.issym():
            yield Member(info.name, info.size, partial(contents, info))
    # tarfile takes a cut at or inside a header for the end; a whole archive ends in zeros.
    assert archive.fileobj is not None
    archive.fileobj.seek(archive.offset)
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("it has no end marker")


@contextmanager
def refusing_damage(name: object, *more: type[Exception]) -> Iterator[None]:
    """A drive's errors pass through, as they are no fault of the file."""
    # tarfile believes any header.
    faults: tuple[type[Exception], ...] = (*DAMAGE, MemoryError, OverflowError, *more)
    try:
        yield
    except faults as error:
        if is_drive_error(error):
            raise
        cause = first_line(error).rstrip(":.")
        raise InputError(
            f"{name} is cut short or damaged ({cause}). Download or pack it again."
        ) from None


def is_drive_error(error: Exception) -> bool:
    """A damaged header can ask for a place that no file has, which is an invalid argument."""
    return is_transient(error) and getattr(error, "errno", None) != errno.EINVAL
