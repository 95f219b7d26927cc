"""Reads single images from the cache's file of raw pixels."""

import weakref
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO

import numpy as np

READERS = 8  # at once; a disk serves scattered reads best when it has several to choose from


class RowFile:
    """A memory map would pull in far more than each image, and hold all that it ever touched."""

    def __init__(self, path: Path, row_shape: tuple[int, ...]) -> None:
        self.row_shape, self.bytes = row_shape, path.stat().st_size
        # Opened now, since another process deletes the file once its source has changed.
        self._idle: SimpleQueue[BinaryIO] = SimpleQueue()
        for _ in range(READERS):
            self._idle.put(file := path.open("rb", buffering=0))
            weakref.finalize(self, file.close)

    def warm(self, rows: np.ndarray) -> None:
        """Brings those images into the system's file cache."""
        for index in range(len(rows)):
            self.read(rows[index : index + 1])

    def read(self, rows: np.ndarray) -> np.ndarray:
        pixels, file = np.empty((len(rows), *self.row_shape), np.uint8), self._idle.get()
        try:
            for row, image in zip(rows.tolist(), pixels, strict=True):
                file.seek(row * image.nbytes)
                if file.readinto(image.data) != image.nbytes:  # type: ignore[attr-defined]
                    raise OSError(f"{file.name} was cut short while in use")
        finally:
            self._idle.put(file)
        return pixels
