"""Writing files whole or not at all, and showing their names safely."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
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


def printable(text: str) -> str:
    """Escapes control characters and undecodable bytes, which a file's name may hold."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
