"""The form that every kind of DATA is brought to before decoding."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from octavegan.config import Settings
from octavegan.data.decode import Payload
from octavegan.errors import InputError

MAX_IMAGES = 50_000_000


class SourceSettings(Settings):
    """Which images a source has, and with what labels."""

    # Of the rules for reading. A stored run or model keeps its own, and so sees the same pixels.
    version: Literal[1, 2] = 2
    source: str | None = None  # an absolute path or a built-in name
    classes: bool = False

    def cache_tag(self) -> str:
        """Differs whenever these settings, `classes` aside, would give other images or labels."""
        return f"rules{self.version}"


@dataclass(frozen=True, kw_only=True)
class Source:
    names: Sequence[str]  # relative paths, in the order that is quickest to read
    read: Callable[[int], Payload]  # called from one thread; may raise Unusable
    classes: Sequence[str | None]  # of each image
    sort: bool = False  # store by name, so that a folder and its archive give the same set
    side: int | None = None  # the natural short side, if the images cannot tell
    ignored: dict[str, int] = field(default_factory=dict)  # other files, counted by suffix
    remarks: Sequence[str] = ()  # lines for the user, on what was chosen or left out
    split_by_labels: bool = False  # asking for labels would have given other images


def numbered(count: int, read: Callable[[int], Payload], classes: Sequence[str] = ()) -> Source:
    """A source whose images have no names of their own."""
    if count > MAX_IMAGES:
        raise InputError(f"{count:,} images are over the limit of {MAX_IMAGES:,}. Give fewer.")
    names = [f"{index:0{len(str(count))}}" for index in range(count)]
    return Source(names=names, read=read, classes=classes or [None] * count)


def folder_classes(names: Sequence[str]) -> list[str | None]:
    """Each file's first folder, below any that all of them share."""
    folders = [unicodedata.normalize("NFC", name).split("/")[:-1] for name in names]
    shared = 0
    for level in zip(*folders, strict=False):
        if len(set(level)) > 1:
            break
        shared += 1
    return [parts[shared] if len(parts) > shared else None for parts in folders]


def planes_last(images: np.ndarray) -> np.ndarray:
    """A view of [..., C, H, W] as [..., H, W, C]."""
    return np.moveaxis(images, -3, -1)
