"""What all methods share: common settings, and what each is told about its run."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from octavegan import extensions
from octavegan.config import Settings, Size, T, between
from octavegan.data.view import View
from octavegan.errors import InputError
from octavegan.objective.losses import LossSettings
from octavegan.objective.tasks import TaskSettings
from octavegan.optim import Optimizer
from octavegan.plan import Group, Plan
from octavegan.sampler import Pictures, Sampler

MAX_START_SIDE = 16  # the dense layers grow with the start's area
SETTLING_IMAGES = 256  # behind the statistics of a sampler's batch norms

Net = TypeVar("Net", bound=nn.Module)
Decay = Annotated[float, between(0, 1, without=1)]
Width = Annotated[int, between(1, 4096)]
WidthScale = Annotated[float, between(0, 4, without=0)]


@dataclass(frozen=True, kw_only=True)
class Setup:
    pictures: Pictures
    images: View  # those that training sees
    held_out: View | None = None
    labels: np.ndarray
    batch: int | None  # replaces the method's own
    mirror: bool
    dtype: torch.dtype  # that convolutions run in
    weights: Path | None = None  # of a frozen network, instead of a download
    grown: int = 0  # levels that the starting weights have already learnt
    processes: int = 1
    minutes: float | None = None  # of the run, if the user gave them
    length: int | None = None  # the same, in images

    def batch_or(self, own: int) -> int:
        """The batch of the whole team. A method's `own` is rounded up to split evenly."""
        even = (batch := self.batch or own) + -batch % self.processes
        if self.batch and even != batch:
            raise InputError(
                f"A batch of {batch} does not split evenly over {self.processes} processes. "
                f"Use --batch {even}, or another number of processes."
            )
        return even


class Method(Settings):
    SHAPE: ClassVar[tuple[str, ...]]  # the settings that give the generator's weights their meaning
    LOSSES: ClassVar[tuple[str, ...]] = ("wgan-gp", "lsgan", "hinge", "logistic")

    ema_decay: Decay = 0.999
    ema_ramp: Decay = 0.05  # caps the half-life at this share of the stage's steps so far; 0 is off
    tasks: TaskSettings = TaskSettings()
    loss: LossSettings

    @abstractmethod
    def plan(self, setup: Setup) -> Plan: ...

    @abstractmethod
    def sampler(self, pictures: Pictures) -> Sampler:
        """One that awaits its weights."""

    def check(self, size: Size | None) -> None:
        """Refuses settings that cannot work, before any data is decoded."""
        if self.loss.kind not in self.LOSSES:
            extensions.find("loss", self.loss.kind, self.LOSSES)
        self.tasks.check(size)
        if size:
            self.check_size(size)

    @abstractmethod
    def check_size(self, size: Size) -> None: ...

    def frozen_weights(self, given: Path | None) -> Path | None:
        """Finds or fetches any pretrained network that training needs."""
        return None

    def automatic(self, setup: Setup, device: torch.device) -> dict[str, object]:
        """Values, by dotted name, for settings that are still None when a run begins."""
        return {}

    def ema_decay_after(self, steps: int) -> float:
        # Unramped, the average of a short stage would be mostly its new layers' random start.
        if not self.ema_ramp:
            return self.ema_decay
        return min(self.ema_decay, 0.5 ** (1 / (self.ema_ramp * (steps + 1))))

    def heads(self, layer: Callable[[int], nn.Module]) -> nn.ModuleDict:
        """One `layer(classes)` per task, to read the critic's features."""
        return nn.ModuleDict({task.name: layer(task.classes) for task in self.tasks.chosen()})


def twin(generator: Net) -> Net:
    """A copy to hold the average. It alone keeps batch-norm statistics, which `settle` fills."""
    average = deepcopy(generator).eval()
    torch.func.replace_all_batch_norm_modules_(generator)
    return average


def settling_rows(setup: Setup, batch: int) -> np.ndarray:
    """Pictures to settle a twin on, [batches, images], in batches no larger than training's."""
    batch = min(batch // setup.processes, SETTLING_IMAGES)
    batches = math.ceil(SETTLING_IMAGES / batch)
    return np.resize(setup.images.spread(batches * batch), (batches, batch))


def groups(
    critic: Sequence[Tensor],
    generator: Sequence[Tensor],
    averages: Sequence[Tensor],
    optimizer: Callable[[Sequence[Tensor]], Optimizer],
) -> dict[str, Group]:
    """The two groups that a Game trains."""
    return {
        "d": Group(parameters=critic, optimizer=optimizer),
        "g": Group(parameters=generator, optimizer=optimizer, averages=averages),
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
