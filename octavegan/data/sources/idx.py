"""IDX files, in which MNIST and the sets modelled on it are published."""

import gzip
import math
import posixpath
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import IO, Any

import numpy as np

from octavegan.data.sources import splits
from octavegan.data.sources.containers import Member, refusing_damage
from octavegan.data.sources.labels import NoLabels, class_names, with_labels
from octavegan.data.sources.source import Source, SourceSettings, joined, numbered, streamed
from octavegan.errors import InputError

NAME = re.compile(r"(.*?)[-_.]?(images|labels)?[-_.]idx(\d)([-_.](ubyte|int))?(\.gz)?", re.I)
TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
BLOCK_BYTES = 2**20
MOST_INFLATION = 1032  # of gzip


def is_part(name: str) -> bool:
    return bool(NAME.fullmatch(posixpath.basename(name)))


def set_and_role(name: str) -> tuple[str, bool]:
    """What an images file and its labels file have in common, and whether this is the images."""
    folder, file = posixpath.split(name)
    match = NAME.fullmatch(file)
    assert match
    folder = posixpath.dirname(folder) if is_part(folder) else folder  # as unpacking leaves it
    return posixpath.join(folder, match[1]), int(match[3]) >= 3


def read(members: Sequence[Member], settings: SourceSettings, stack: ExitStack) -> Source:
    # A file that is there both packed and unpacked counts once.
    files = {set_and_role(member.name): member for member in members}
    split_of = {
        name: splits.split_in(posixpath.basename(name).replace("t10k", "test"))[0]
        for name, is_images in files
        if is_images
    }
    if not split_of:
        raise InputError(f"{members[0].name} holds only labels. Give the IDX file of the images.")
    chosen, remarks = splits.choose(split_of.values(), settings.split)
    names = [name for split in (None, *chosen) for name in split_of if split_of[name] == split]
    if len(names) > len({split_of[name] for name in names}):
        listed = ", ".join(files[name, True].name for name in names)
        raise InputError(f"There are several sets of IDX files ({listed}). Give one of the files.")
    parts = [_images(files[n, True], f"{split_of[n]}" * (len(names) > 1), stack) for n in names]

    def find() -> Iterator[str | None]:
        for name, part in zip(names, parts, strict=True):
            if not (labels := files.get((name, False))):
                raise NoLabels(f"{files[name, True].name} has no labels file beside it. Add it.")
            with _opened(labels) as (file, dtype, shape):
                values = _values(file, dtype, shape, last=True)
            # QMNIST has further columns, about the writer.
            yield from class_names(values[:, 0] if values.ndim == 2 else values, len(part.names))

    source = replace(joined(parts), remarks=remarks)
    return with_labels(source, lambda: list(find()), settings.classes)


def _images(member: Member, folder: str, stack: ExitStack) -> Source:
    with _opened(member) as (_, dtype, shape):
        if dtype != np.uint8 or len(shape) < 3 or shape[3:] not in ((), (1,), (3,), (4,)):
            raise InputError(f"{member.name} holds {dtype} of shape {shape}. Give uint8 images.")
    count, size = shape[0], (*shape[1:], 1)[:3]
    transposed = posixpath.basename(member.name).lower().startswith("emnist")

    def images() -> Generator[np.ndarray, None, None]:
        step = max(BLOCK_BYTES // math.prod(size), 1)
        with _opened(member) as (file, _, _):
            for start in range(0, count, step):
                rows = min(step, count - start)
                block = _values(file, dtype, (rows, *size), last=start + rows == count)
                yield from block.swapaxes(1, 2) if transposed else block

    read, first = streamed([count], lambda _: images(), stack), next(images())
    return replace(numbered(count, read, (), folder), stand_in=lambda _: first)


@contextmanager
def _opened(member: Member) -> Iterator[tuple[IO[bytes], np.dtype, tuple[int, ...]]]:
    with refusing_damage(member.name), member.open() as stored, ExitStack() as stack:
        file: Any = stored
        most = member.size
        is_packed = stored.read(2) == b"\x1f\x8b"  # browsers unpack a download and keep its name
        stored.seek(0)
        if is_packed:
            file = stack.enter_context(gzip.open(stored))
            most *= MOST_INFLATION
        magic = file.read(4)
        if len(magic) < 4 or any(magic[:2]) or magic[2] not in TYPES or not magic[3]:
            raise EOFError("it has no IDX header")
        shape = tuple(_values(file, np.dtype(">u4"), (magic[3],)).tolist())
        if not 0 < math.prod(shape) <= most:
            raise EOFError(f"it claims the shape {shape}")
        yield file, np.dtype(TYPES[magic[2]]), shape


def _values(
    file: IO[bytes], dtype: np.dtype, shape: tuple[int, ...], last: bool = False
) -> np.ndarray:
    length = math.prod(shape) * dtype.itemsize
    data = file.read(length + last)  # gzip checks its checksum only on reaching the end
    if len(data) != length:
        raise EOFError("its length is not what its header says")
    return np.frombuffer(data, dtype).reshape(shape)
