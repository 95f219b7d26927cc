"""Settings of the trainer itself, the same for every method."""

from typing import Annotated, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from octavegan.config import Settings, between
from octavegan.core.plan import ModelSize
from octavegan.errors import InputError
from octavegan.utils.devices import DeviceName, Precision

Unit = Literal["images", "seconds"]
Mode = Literal["auto", "eager", "graph", "compiled"]


class TrainSettings(Settings):
    images: PositiveInt | None = None  # with neither length, the method's own schedule runs
    minutes: PositiveFloat | None = None
    batch: Annotated[int, between(1, 65_536)] | None = None  # replaces the method's batches
    micro_batch: PositiveInt | None = None  # the most reals that a process takes at a time
    model_size: ModelSize | None = None  # of octave and the quick presets; chosen by timing
    device: DeviceName = "auto"
    precision: Precision = "auto"
    mode: Mode = "auto"
    weights: str | None = None  # a folder that holds the frozen network, instead of a download

    def length(self) -> tuple[Unit, float]:
        if self.minutes:
            return "seconds", 60 * self.minutes
        if self.images:
            return "images", self.images
        raise InputError(
            "The run's config.toml gives no length. Add train.images or train.minutes."
        )


class CheckpointSettings(Settings):
    seconds: NonNegativeFloat = 120.0
    snapshots: Annotated[int, between(0, 1000)] = 0  # models kept at even points of the run


class LogSettings(Settings):
    seconds: NonNegativeFloat = 5.0
