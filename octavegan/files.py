"""Writing files whole or not at all, and showing their names safely."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` if the block ends well.

    The scratch name is fixed, so what a killed process left is reused rather than piled up.
    """
    scratch = path.with_name(f".{path.name}{PARTIAL}")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def unused(path: Path) -> Path:
    """`path` with the first number, from -001 up, that no file has yet."""
    numbered = (path.with_stem(f"{path.stem}-{number:03}") for number in count(1))
    return next(candidate for candidate in numbered if not os.path.lexists(candidate))


def printable(text: str) -> str:
    """Escapes control characters and undecodable bytes, which a file's name may hold."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
