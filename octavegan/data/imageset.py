"""Decoded images, ready to train on, and the settings that say how they were prepared."""

import hashlib
import math
import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import NonNegativeInt, model_validator

from octavegan.config import MAX_SIDE, Size, SizeSetting, between
from octavegan.data import inspection
from octavegan.data.decoding.reading import Reading
from octavegan.data.manifest import Manifest
from octavegan.data.rows import RowFile
from octavegan.data.sizing import SizeCheck, automatic_size
from octavegan.data.sources.source import SourceSettings
from octavegan.data.subset import Subset
from octavegan.errors import InputError
from octavegan.utils import console

MUCH_CROPPED = 0.15  # of the average image


class DataSettings(Reading, SourceSettings):
    size: SizeSetting | None = None  # automatic: near the images' own, and of a shape they share
    max_size: Annotated[int, between(4, MAX_SIDE)] = 1024  # bounds the automatic size
    mirror: bool = True
    crop: SizeSetting | None = None  # trains on each image's four corners of this size
    random_crop: bool = False  # takes that crop from a new place each time instead
    holdout: NonNegativeInt = 0  # images kept out of training; never more than a tenth of them
    own_output: bool = False  # takes octavegan's own pictures even where there are others

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.crop and not (self.size and all(map(operator.le, self.crop, self.size))):
            raise InputError(f"a data.crop of {self.crop} needs a --size at least that large")
        return self

    def size_for(self, side: int) -> Size:
        """The automatic size of square images."""
        return self.automatic_size([Size(side, side)])

    def automatic_size(self, sizes: Sequence[Size], check: SizeCheck | None = None) -> Size:
        """Pixel art keeps its own where it can."""
        check = check if self.version > 1 else None
        return automatic_size(sizes, self.max_size, check, exact=self.resample == "nearest")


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
                self.manifest.no_labels
                or "--classes needs at least two subfolders of images, or data with labels. "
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
        """The settings that read any image as these were read. The size and channels are apart.

        A scale that no image of this set needed stays automatic.
        """
        names = Reading.model_fields.keys() - {"channels"} | {"own_output"}
        scale = {"bits": self.manifest.bits, "range": self.manifest.range}
        settings = self.settings.with_overrides(scale)
        return settings.model_dump(mode="json", include=names, exclude_none=True)

    def split(self) -> tuple[Subset, Subset]:
        """The pictures that training sees, and the centres of the images that it holds out."""
        held = np.array(self.held_out, np.int64)
        kept = np.delete(np.arange(len(self.pixels)), held)
        if self.settings.crop and self.settings.random_crop:
            return replace(self.view(kept), is_cropped_at_random=True), self.view(held)
        return self.view(kept, corners=True), self.view(held)

    def view(self, rows: np.ndarray | None = None, corners: bool = False) -> Subset:
        return Subset.of(self.pixels, rows, self.settings.crop, corners, self.file)

    def digest(self, labelled: bool) -> str:
        """Equal for two sets exactly when training cannot tell them apart."""
        labels = self.labels(labelled).astype("<i8").tobytes()
        return hashlib.sha256(self.manifest.digest.encode() + labels).hexdigest()

    def summary(self) -> dict[str, Any]:
        """All that `inspect` finds. It reads every image, to compare them."""
        return {
            "images": len(self.pixels),
            "size": list(self.size),
            "channels": self.channels,
            "classes": self.classes,
            "skipped": self.manifest.skipped,
            "notes": self.manifest.notes,
            "remarks": self.remarks(),
            "ignored": self.manifest.ignored,
            "own_output": self.manifest.passed_over,
            "per_class": {name: self._class_sizes[name] for name in self.classes},
            "sizes": inspection.spread_of_sizes(self.manifest),
            "cropped": self._cropped,
            "tiny": self.manifest.tiny,
            "enlargement": self.manifest.enlargement,
            **inspection.blanks_and_duplicates(self._whole_images, self.manifest.names),
        }

    def contact_sheet(self) -> np.ndarray:
        """uint8 [H, W, C]: an even spread of the images, class by class."""
        index = {name: number for number, name in enumerate(self.classes)}
        order = np.argsort(
            [index.get(name or "", -1) for name in self.manifest.classes], stable=True
        )
        return inspection.contact_sheet(self.view(order), self.settings.resample)

    def describe(self, list_skipped: bool = True) -> list[str]:
        """Lines for the user: what is used, what was changed, and what is left out."""
        kind = {1: "grey", 3: "colour", 4: "colour with transparency"}[self.channels]
        used, held = self.split()
        lines = [f"{console.counted(len(held), 'image')} held out of training"] if held else []
        if used.is_cropped_at_random:
            lines.append(f"training sees random crops of {used.size}")
        elif used.size != self.size:
            lines.append(f"training sees {len(used):,} corner crops of {used.size}")
        lines += [f"{console.counted(n, 'image')}, {it}" for it, n in self.manifest.notes.items()]
        lines += self.remarks() + (self.manifest.skips() if list_skipped else [])
        first = f"{console.counted(len(self.pixels), 'image')}, {self.size}, {kind}"
        return [first, *(f"  {line}" for line in lines)]

    def remarks(self) -> list[str]:
        lines = self.manifest.left_out()
        if self._cropped >= MUCH_CROPPED:
            shaped = inspection.size_of_their_shape(self.manifest, self.size)
            other = f", and so would --size {shaped}" if shaped else ""
            lines.append(
                f"cropping cuts away {self._cropped:.0%} of the average image; "
                f"--fit pad would keep it all{other}"
            )
        return lines

    @cached_property
    def _cropped(self) -> float:
        is_padded = self.settings.fit == "pad"
        return 0 if is_padded else inspection.share_cropped(self.manifest, self.size)

    @cached_property
    def _class_sizes(self) -> Counter[str | None]:
        return Counter(self.manifest.classes)

    @property
    def _whole_images(self) -> Subset:
        return Subset.of(self.pixels, file=self.file)
