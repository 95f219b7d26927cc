"""Folders and archives, as lists of named files. Nothing is ever unpacked by name."""

import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from octavegan.errors import InputError, first_line
from octavegan.storage.run_dir import is_run_folder

ZIP_NAMES_ARE_UTF8 = 0x800
LITTER_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError)


class Member(NamedTuple):
    name: str  # relative, with forward slashes
    size: int
    open: Callable[[], IO[bytes]]  # in an archive, quick only in the order listed
    path: Path | None = None  # if it is an ordinary file


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", *TAR_SUFFIXES))


@contextmanager
def members(path: Path) -> Iterator[list[Member]]:
    """The files of a folder or an archive, less system litter."""
    if path.is_dir():
        yield [
            Member(name, stat.st_size, partial(io.FileIO, path / name), path / name)
            for name, stat in walk(path)
        ]
        return
    with _refusing_damage(path):
        is_zip = path.suffix.lower() == ".zip"
        archive = zipfile.ZipFile(path) if is_zip else tarfile.open(path)  # noqa: SIM115
    with archive:
        with _refusing_damage(path):
            found = list(_zip(archive) if isinstance(archive, zipfile.ZipFile) else _tar(archive))
        tidy = (member._replace(name=_relative(member.name)) for member in found)
        # A name that an archive repeats stands for its last copy.
        yield list(
            {m.name: m for m in tidy if not any(map(_is_litter, m.name.split("/")))}.values()
        )


def walk(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Each file below `root` by relative name. Links are followed, but not in circles."""

    def visit(folder: str, prefix: str, above: set[str]) -> Iterator[tuple[str, os.stat_result]]:
        real = os.path.realpath(folder)
        if real in above:
            return
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if _is_litter(entry.name):
                continue
            if entry.is_dir():
                # Its samples would be taken for training data.
                if not is_run_folder(Path(entry.path)):
                    yield from visit(entry.path, f"{prefix}{entry.name}/", above | {real})
            elif entry.is_file():
                yield prefix + entry.name, entry.stat()
            elif entry.is_symlink():  # a broken link, listed so that it is named when skipped
                yield prefix + entry.name, entry.stat(follow_symlinks=False)

    return visit(str(root), "", set())


def _is_litter(part: str) -> bool:
    return not part or part.startswith(".") or part in LITTER_FOLDERS


def _relative(name: str) -> str:
    """Drops the parts of an archive's name that could lead out of a folder."""
    parts = name.replace("\\", "/").split("/")
    return "/".join(p for p in parts if p not in ("", ".", "..") and not p.endswith(":"))


def _zip(archive: zipfile.ZipFile) -> Iterator[Member]:
    for info in archive.infolist():
        if info.flag_bits & 1:
            raise InputError(f"{archive.filename} needs a password. Unpack it and give the folder.")
        name = info.filename
        # macOS writes UTF-8 without saying so. Python 3.12 may have found a Unicode name instead.
        as_stored = name == info.orig_filename.replace(os.sep, "/")
        if as_stored and not info.flag_bits & ZIP_NAMES_ARE_UTF8:
            name = name.encode("cp437").decode("utf-8", "surrogateescape")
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
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise
    except (*DAMAGE, MemoryError, OverflowError) as error:  # tarfile believes any header
        cause = first_line(error).rstrip(":")
        raise InputError(
            f"{path} is cut short or damaged ({cause}). Download or pack it again."
        ) from None
