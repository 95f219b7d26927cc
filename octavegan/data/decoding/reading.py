"""The settings that turn one image into pixels, and how a whole set decides the automatic ones."""

import operator
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, PositiveFloat, PositiveInt, field_validator

from octavegan.config import OneOrMore, Settings, between
from octavegan.errors import InputError

# Sensors write these into 16-bit files unscaled. Read as 16 bits, they would be all but black.
SENSOR_BITS = {1: (8, 10, 12, 16), 2: (8, 10, 12, 14, 16)}  # by version
BANDS = ("band 1", "band 2", "band 3")
FLAT_SHARE = 1 / 16  # of a range

Range = tuple[float, float]  # the values that become black and white
Automatic = BeforeValidator(lambda value: None if value == "auto" else value)


class Levels(NamedTuple):
    """The values of a file that does not state their range, or of all such files."""

    least: float
    most: float
    low: float  # these two leave out stray pixels
    high: float

    def joined(self, other: Sequence[float]) -> "Levels":
        ends = (min, max, min, max)
        return Levels(*(end(a, b) for end, a, b in zip(ends, self, other, strict=True)))

    def fill(self, white: float) -> bool:
        """Whether they lie from 0 to `white`, and would keep their contrast there."""
        is_wide = self.high - self.low >= white / 2 or self.least == self.most
        return self.least >= 0 and self.most <= white and is_wide

    def is_flat_in(self, ends: Range) -> bool:
        return 0 < self.high - self.low < FLAT_SHARE * (ends[1] - ends[0])

    def ends(self) -> Range:
        """The range that shows them best."""
        if 0 < self.high - self.low < (self.most - self.least) / 2:
            return self.low, self.high
        return self.least, self.most if self.most > self.least else self.least + 1


class Reading(Settings):
    version: Literal[1, 2] = 2
    channels: int | None = None  # automatic: 4 for cut-outs, 1 if every image is grey, else 3
    bits: Annotated[Annotated[int, between(1, 16)] | None, Automatic] = None  # in use
    # A Range, or one for each band, for deep files that state none. It outranks `bits`.
    range: Annotated[OneOrMore[float] | None, Automatic] = None
    window: Annotated[tuple[float, PositiveFloat] | None, Automatic] = None  # DICOM's centre, width
    bands: Annotated[OneOrMore[PositiveInt] | None, Automatic] = None  # of a TIFF, counted from 1
    fit: Literal["crop", "pad"] = "crop"
    resample: Literal["lanczos", "nearest"] = "lanczos"

    @field_validator("channels")
    @classmethod
    def _known_layout(cls, channels: int | None) -> int | None:
        if channels not in (None, 1, 3, 4):
            raise InputError("use 1 for grey, 3 for colour, or 4 to keep transparency")
        return channels

    @field_validator("range")
    @classmethod
    def _rises(cls, ends: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if ends and (len(ends) % 2 or any(map(operator.ge, ends[::2], ends[1::2]))):
            raise InputError("give the value for black, then a higher one for white: 0,4095")
        return ends

    @field_validator("bands")
    @classmethod
    def _few_bands(cls, bands: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if bands and len(bands) > 3:
            raise InputError("give one band for grey, or up to three for red, green and blue")
        return bands

    def range_of(self, band: int) -> Range | None:
        """The last pair serves all further bands."""
        if not self.range:
            return None
        first = min(2 * band, len(self.range) - 2)
        return self.range[first], self.range[first + 1]

    def settled(self, levels: Mapping[str, Sequence[float]], cut_out: bool = False) -> Self:
        """With nothing left automatic. `levels` are of "byte", "integer", "float" and BANDS."""
        found: dict[str, Any] = {"channels": self.channels or (4 if cut_out else 3)}
        if not (self.bits or self.range):
            found |= _depth({kind: Levels(*ends) for kind, ends in levels.items()}, self.version)
        return self.model_copy(update=found)


def _depth(levels: dict[str, Levels], version: int) -> dict[str, Any]:
    """One scale serves the whole set, so that a dark picture stays dark."""
    byte, integer, real = map(levels.get, ("byte", "integer", "float"))
    if not (deep := integer or real):
        return {"bits": 1} if byte and byte.most == 1 else {}  # masks
    deep, bands = deep.joined(real or deep), [levels[band] for band in BANDS if band in levels]
    if any(band.is_flat_in(deep.ends()) for band in bands):
        return {"range": tuple(end for band in bands for end in band.ends())}
    bits = integer and next((n for n in SENSOR_BITS[version] if 0 < integer.most < 2**n), 16)
    integers_fill = not integer or integer.fill(2 ** (bits or 16) - 1)
    if version == 1:
        return {"bits": bits}
    if integers_fill and (not real or real.fill(1)):
        return {"bits": bits or 16}  # for floats too, or a later image would get a scale of its own
    return {"range": deep.ends()}
