"""Settings of the trainer itself, the same for every method."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from octavegan.config import Settings
from octavegan.hardware import DeviceName, Precision

Mode = Literal["auto", "eager", "graph", "compiled"]


class TrainSettings(Settings):
    images: PositiveInt | None = None  # with neither length, the method's own schedule runs
    minutes: PositiveFloat | None = None
    batch: PositiveInt | None = None  # replaces the method's batches
    device: DeviceName = "auto"
    precision: Precision = "auto"
    mode: Mode = "auto"
    weights: str | None = None  # a folder that holds the frozen network, instead of a download


class CheckpointSettings(Settings):
    seconds: NonNegativeFloat = 120.0


class LogSettings(Settings):
    seconds: NonNegativeFloat = 5.0
