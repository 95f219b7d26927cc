"""Decoded images, ready to train on, and the settings that say how they were prepared."""

import hashlib
import math
import operator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import NonNegativeInt, field_validator, model_validator

from octavegan.config import MAX_SIDE, Size, SizeSetting, between
from octavegan.data.build import Manifest
from octavegan.data.rows import RowFile
from octavegan.data.source import SourceSettings
from octavegan.data.subset import Subset
from octavegan.errors import InputError
from octavegan.utils import console


class DataSettings(SourceSettings):
    size: SizeSetting | None = None  # automatic: a power of two near the images' short side
    max_size: Annotated[int, between(4, MAX_SIDE)] = 1024  # bounds the automatic size
    channels: int | None = None  # automatic: 1 if every image is grey, else 3
    bits: Annotated[int, between(8, 16)] | None = None  # in use in 16-bit files; automatic
    fit: Literal["crop", "pad"] = "crop"
    resample: Literal["lanczos", "nearest"] = "lanczos"
    mirror: bool = True
    crop: SizeSetting | None = None  # trains on each image's four corners of this size
    holdout: NonNegativeInt = 0  # images kept out of training; never more than a tenth of them

    @field_validator("channels")
    @classmethod
    def _known_layout(cls, channels: int | None) -> int | None:
        if channels not in (None, 1, 3, 4):
            raise InputError("use 1 for grey, 3 for colour, or 4 to keep transparency")
        return channels

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.crop and not (self.size and all(map(operator.le, self.crop, self.size))):
            raise InputError(f"a data.crop of {self.crop} needs a --size at least that large")
        return self

    def size_for(self, side: int) -> Size:
        """The automatic size. It enlarges by 15% at most, so 28 gives 32 and 240 gives 256."""
        power = max(2 ** int(math.log2(min(side * 1.15, self.max_size))), 4)
        return Size(power, power)


@dataclass(frozen=True)
class ImageSet:
    pixels: np.ndarray  # uint8 [N, H, W, C], memory-mapped
    manifest: Manifest
    fingerprint: str  # of the files that it was decoded from
    settings: DataSettings
    file: RowFile | None = None  # that `pixels` maps
    held_out: tuple[int, ...] = ()  # the rows that are kept out of training; see holdout.py

    @property
    def size(self) -> Size:
        return Size(self.pixels.shape[2], self.pixels.shape[1])

    @property
    def channels(self) -> int:
        return self.pixels.shape[3]

    @cached_property
    def classes(self) -> list[str]:
        names = {name for name in self.manifest.classes if name is not None}
        return sorted(names, key=lambda name: (int(name) if name.isdecimal() else math.inf, name))

    @property
    def is_labelled(self) -> bool:
        return len(self.classes) > 1 and None not in self.manifest.classes

    def labels(self, wanted: bool) -> np.ndarray:
        """Each image's index in `classes`, or zeros."""
        if not wanted:
            return np.zeros(len(self.pixels), np.int64)
        if len(self.classes) < 2:
            raise InputError(
                "--classes needs at least two subfolders of images, or data with labels. "
                "Sort the images into one subfolder per class, or drop --classes."
            )
        if not self.is_labelled:
            loose = self.manifest.names[self.manifest.classes.index(None)]
            raise InputError(
                f"{loose} is in no class's subfolder "
                f"({console.counted(self.manifest.classes.count(None), 'such image')}). "
                "Move each into one, or drop --classes."
            )
        index: dict[str | None, int] = {name: i for i, name in enumerate(self.classes)}
        return np.array([index[name] for name in self.manifest.classes], np.int64)

    def reading(self) -> dict[str, Any]:
        """The settings, with no automatic ones left, that read any image as these were read."""
        return {"version": self.settings.version, "bits": self.settings.bits}

    def with_channels(self, channels: int) -> "ImageSet":
        """A grey set can stand in as a colour one."""
        return replace(
            self, pixels=np.broadcast_to(self.pixels, (*self.pixels.shape[:3], channels))
        )

    def split(self) -> tuple[Subset, Subset]:
        """The pictures that training sees, and the centres of the images that it holds out."""
        held = np.array(self.held_out, np.int64)
        kept = np.delete(np.arange(len(self.pixels)), held)
        return self.view(kept, corners=True), self.view(held)

    def view(self, rows: np.ndarray | None = None, corners: bool = False) -> Subset:
        return Subset.of(self.pixels, rows, self.settings.crop, corners, self.file)

    def digest(self, labelled: bool) -> str:
        """Equal for two sets exactly when training cannot tell them apart."""
        labels = self.labels(labelled).astype("<i8").tobytes()
        return hashlib.sha256(self.manifest.digest.encode() + labels).hexdigest()

    def summary(self) -> dict[str, Any]:
        return {
            "images": len(self.pixels),
            "size": list(self.size),
            "channels": self.channels,
            "classes": self.classes,
            "skipped": self.manifest.skipped,
            "notes": self.manifest.notes,
            "ignored": self.manifest.ignored,
        }

    def describe(self, list_skipped: bool = True) -> list[str]:
        """Lines for the user: what is used, what was changed, and what is skipped."""
        kind = {1: "grey", 3: "colour", 4: "colour with transparency"}[self.channels]
        used, held = self.split()
        skipped = self.manifest.skipped if list_skipped else []
        lines = [f"{console.counted(len(self.pixels), 'image')}, {self.size}, {kind}"]
        if held:
            lines.append(f"  {console.counted(len(held), 'image')} held out of training")
        if used.size != self.size:
            lines.append(f"  training sees {len(used):,} corner crops of {used.size}")
        lines += [f"  {console.counted(n, 'image')}, {it}" for it, n in self.manifest.notes.items()]
        lines += [f"  {remark}" for remark in self.manifest.remarks]
        return lines + [f"  skipped {skip['path']}: {skip['reason']}" for skip in skipped]
