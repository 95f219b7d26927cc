"""The form that every kind of DATA is brought to before decoding."""

import bisect
import hashlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import accumulate, islice
from typing import Annotated, Literal

import numpy as np

from octavegan.config import Settings, between
from octavegan.data.decoding.decode import Payload, Unusable
from octavegan.errors import InputError

MAX_IMAGES = 50_000_000

Stream = Generator[Payload | Unusable, None, None]


class SourceSettings(Settings):
    """Which images a source has, and with what labels."""

    # Of the rules for reading. A stored run or model keeps its own, and so sees the same pixels.
    version: Literal[1, 2] = 2
    source: str | None = None  # an absolute path or a built-in name
    classes: bool = False
    labels: str | None = None  # the absolute path of a label file
    split: str | None = None  # such as "test", "train+val" or "all"; automatic: the training split
    fps: Annotated[float, between(0, 1000)] | None = None  # frames taken per second of video
    image_column: str | None = None
    label_column: str | None = None
    zip_encoding: str | None = None  # of names in a zip that are not marked as UTF-8

    @property
    def first_rules(self) -> bool:
        """Version 1 had none of the choices, so making one asks for today's rules."""
        return self.version == 1 and not self._choices()

    def cache_tag(self) -> str:
        """Differs whenever these settings, `classes` aside, would give other images or labels."""
        choices = self._choices()
        digest = hashlib.sha256(ascii(choices).encode()).hexdigest()[:12]
        return f"rules{self.version}" + (f".{digest}" if choices else "")

    def _choices(self) -> dict[str, object]:
        names = SourceSettings.model_fields.keys() - {"version", "source", "classes"}
        return self.model_dump(include=names, exclude_none=True)


class Omitted(Unusable):
    """Why an image is left out by design. Such images are counted, and not named."""


@dataclass(frozen=True, kw_only=True)
class Source:
    names: Sequence[str]  # relative paths, in the order that is quickest to read
    read: Callable[[int], Payload]  # called from one thread; may raise Unusable
    classes: Sequence[str | None]  # of each image; with `remarks`, final once all have been read
    stand_in: Callable[[int], Payload] | None = None  # if `read` is only quick in order
    sort: bool = False  # store by name, so that a folder and its archive give the same set
    side: int | None = None  # the natural short side, if the images cannot tell
    ignored: dict[str, int] = field(default_factory=dict)  # other files, counted by suffix
    remarks: Sequence[str] = ()  # lines for the user, on what was chosen or left out
    no_labels: str = ""  # why it has none, for whoever needs them
    split_by_labels: bool = False  # asking for labels would have given other images, or a refusal

    def preview(self, index: int) -> Payload:
        """A picture of the same size and kind as that one, quickly and in any order."""
        return (self.stand_in or self.read)(index)


def numbered(
    count: int, read: Callable[[int], Payload], classes: Sequence[str | None] = (), folder: str = ""
) -> Source:
    """A source whose images have no names of their own."""
    return Source(names=numbers(count, folder), read=read, classes=classes or [None] * count)


def numbers(count: int, folder: str = "") -> list[str]:
    require_within_limit(count)
    prefix, digits = folder and f"{folder}/", len(str(count))
    return [f"{prefix}{index:0{digits}}" for index in range(count)]


def require_within_limit(count: int) -> None:
    if count > MAX_IMAGES:
        raise InputError(f"{count:,} images are over the limit of {MAX_IMAGES:,}. Give fewer.")


def joined(parts: Sequence[Source]) -> Source:
    """The images of each part, one part after the other."""
    if len(parts) == 1:
        return parts[0]
    place = placer([len(part.names) for part in parts])

    def read(index: int) -> Payload:
        number, row = place(index)
        return parts[number].read(row)

    def stand_in(index: int) -> Payload:
        number, row = place(index)
        return parts[number].preview(row)

    return Source(
        names=[name for part in parts for name in part.names],
        read=read,
        classes=[name for part in parts for name in part.classes],
        stand_in=stand_in,
        remarks=[remark for part in parts for remark in part.remarks],
    )


def placer(counts: Sequence[int]) -> Callable[[int], tuple[int, int]]:
    """From an index into parts of those lengths to a part's number and an index into it."""
    starts = [0, *accumulate(counts)]

    def place(index: int) -> tuple[int, int]:
        number = bisect.bisect(starts, index) - 1
        return number, index - starts[number]

    return place


def streamed(
    counts: Sequence[int], start: Callable[[int], Stream], stack: ExitStack
) -> Callable[[int], Payload]:
    """`read` for parts that can each be read only from their start. One is open at a time."""
    place, opened = placer(counts), stack.enter_context(ExitStack())
    stream: Iterator[Payload | Unusable] = iter(())
    part, position = -1, 0

    def read(index: int) -> Payload:
        nonlocal stream, part, position
        number, row = place(index)
        if number != part or row < position:
            opened.close()
            stream, part, position = opened.enter_context(closing(start(number))), number, 0
        item, position = next(islice(stream, row - position, None)), row + 1
        if isinstance(item, Unusable):
            raise item
        return item

    return read


def planes_last(images: np.ndarray) -> np.ndarray:
    """A view of [..., C, H, W] as [..., H, W, C]."""
    return np.moveaxis(images, -3, -1)
