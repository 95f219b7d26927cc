"""What all methods share. A Method is a set of hyperparameters that can build its Plan."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Literal, NamedTuple

from torch import Tensor

from octavegan.config import Size, T, between
from octavegan.core.image_spec import ImageSpec
from octavegan.core.optim import Adam, DampenedSGD, Optimizer
from octavegan.core.plan import ParamGroup, Plan, Setup
from octavegan.core.sampler import Sampler
from octavegan.core.soap import Soap
from octavegan.data.imageset import DataSettings
from octavegan.errors import InputError
from octavegan.losses.base import ObjectiveSettings
from octavegan.utils.files import AnyPath

MAX_START_SIDE = 16  # the dense layers grow with the start's area
MAX_SIZES = {"small": 64, "medium": 128, "large": 256}  # `data.max_size`, by model size
QUICK_SIZES = MAX_SIZES | {"small": 32}  # the same for the papers' methods, which learn more slowly

Decay = Annotated[float, between(0, 1, without=1)]
Width = Annotated[int, between(1, 4096)]
WidthScale = Annotated[float, between(0, 4, without=0)]


class Method(ObjectiveSettings):
    SHAPE: ClassVar[tuple[str, ...]]  # the settings that give the generator's weights their meaning
    ENOUGH_IMAGES: ClassVar[int] = 300_000  # a timed run takes smaller nets rather than see fewer

    ema_decay: Decay = 0.999
    ema_ramp: Decay = 0.05  # caps the half-life at this share of the stage's steps so far; 0 is off

    @abstractmethod
    def plan(self, setup: Setup) -> Plan: ...

    @abstractmethod
    def sampler(self, spec: ImageSpec) -> Sampler:
        """One that awaits its weights."""

    def check(self, size: Size | None) -> None:
        """Refuses settings that cannot work, before any data is decoded."""
        self.loss.build()
        self.tasks.check(size)
        if size:
            self.check_size(size)

    @abstractmethod
    def check_size(self, size: Size) -> None: ...

    def frozen_weights(self, given: AnyPath | None) -> Path | None:
        """Finds or fetches any pretrained network that training needs."""
        return None

    def auto_settings(self, setup: Setup) -> dict[str, object]:
        """Values, by dotted name, for settings that are still None when a run begins."""
        return {}

    def ema_decay_after(self, steps: int) -> float:
        # Unramped, the average of a short stage would be mostly its new layers' random start.
        if not self.ema_ramp:
            return self.ema_decay
        return min(self.ema_decay, 0.5 ** (1 / (self.ema_ramp * (steps + 1))))


class Preset(NamedTuple):
    method: Method
    data: DataSettings = DataSettings()
    minutes: float | None = None  # without, the method's whole schedule runs


def param_groups(
    d: Iterable[Tensor],
    g: Iterable[Tensor],
    g_ema: Iterable[Tensor],
    optimizer: Literal["sgd", "adam", "soap"],
    betas: tuple[float, float],
) -> dict[str, ParamGroup]:
    """For nets that both take the same kind of optimiser."""

    def build(parameters: Sequence[Tensor]) -> Optimizer:
        if optimizer == "soap":
            rotated = [parameter.ndim in (2, 4) for parameter in parameters]
            return Soap(parameters, betas, [1.0] * len(rotated), rotated, betas[0])
        return Adam(parameters, betas) if optimizer == "adam" else DampenedSGD(parameters)

    return {
        "d": ParamGroup(parameters=list(d), optimizer=build),
        "g": ParamGroup(parameters=list(g), optimizer=build, ema_parameters=list(g_ema)),
    }


def at_level(values: tuple[T, ...], level: int) -> T:
    """The last value serves all further levels."""
    return values[min(level, len(values) - 1)]


def scaled_width(channels: int, scale: float) -> int:
    """In steps of 16, which suit both fast kernels and every grouped convolution."""
    return 16 * max(round(channels * scale / 16), 1)


def doublings(size: Size) -> list[Size]:
    """The sizes that double up to `size`, from the smallest of at least 4 pixels a side."""
    sizes = [size]
    while min(start := sizes[0]) >= 8 and start.width % 2 == start.height % 2 == 0:
        sizes.insert(0, Size(start.width // 2, start.height // 2))
    if max(start) > MAX_START_SIDE:
        unit = 2 ** max(math.ceil(math.log2(max(size) / 8)), 0)
        near = Size(*(max(round(side / unit), 4) * unit for side in size))
        raise InputError(
            f"This generator doubles a start of 4 to {MAX_START_SIDE} pixels a side, and {size} "
            f"halves only to {start}. Use a size such as --size {near}."
        )
    return sizes
