"""The contract between a method and the trainer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from octavegan.hardware import place
from octavegan.optim import Optimizer
from octavegan.sampler import Sampler


class Draw(NamedTuple):
    """Random numbers that a phase needs: N(0, 1) or U(0, 1). Any first axis runs over images."""

    kind: Literal["normal", "uniform"]
    shape: tuple[int, ...]


class Inputs(NamedTuple):
    """All that varies between steps. Tracing freezes anything else that a phase reads."""

    pixels: Tensor  # uint8 [N, H, W, C]
    labels: Tensor  # int64 [N]
    draws: dict[str, Tensor]
    knobs: dict[str, Tensor]  # scheduled scalars, such as the fade and the learning rate


class Update(NamedTuple):
    """Asks the trainer to step each named group down its loss, all from the same weights."""

    losses: dict[str, Tensor]
    stats: dict[str, Tensor]  # further scalars for the log


@dataclass(frozen=True, kw_only=True, eq=False)
class Phase:
    """A piece of a step, traced and captured as one.

    `run` is a generator. Each Update is applied before it continues, so later code sees the
    new weights and may still use, and differentiate through, what it computed earlier.
    It may change the nets' buffers in place. It may be handed only every n-th image of its
    batch, with their draws.
    """

    run: Callable[[Inputs], Iterator[Update]]
    # The same updates with no pass shared between them, for when memory is short.
    lean: Callable[[Inputs], Iterator[Update]] | None = None
    reals: int  # images that it takes from the data
    extras: int = 0  # further images after those, to condition fakes on; they do not count as seen
    draws: Mapping[str, Draw]
    every: int = 1  # runs on every n-th step, as a lazy penalty does
    partial: bool = False  # its losses reach only some of a group, and are not logged as its loss


@dataclass(frozen=True, kw_only=True)
class Group:
    """Parameters that one optimiser steps together."""

    parameters: Sequence[Tensor]
    optimizer: Callable[[Sequence[Tensor]], Optimizer]
    averages: Sequence[Tensor] = ()  # the sampler's twins, which follow by the knob `ema_decay`


class Judge(NamedTuple):
    """A stage's own way to choose the best of its checkpoints."""

    name: str
    measure: Callable[[int], float]  # from about how many samples to draw; higher is better
    owns: str  # the prefix, in the sampler's state, of all that the stage trains


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A stretch of training with fixed shapes and parameters. Its optimisers start afresh.

    `progress` runs from 0 to 1 through the stage, however the run's length was scaled.
    """

    name: str
    length: int  # images, in the method's unscaled schedule
    groups: Mapping[str, Group]
    phases: Sequence[Phase]  # one step, in order; a phase may appear more than once
    knobs: Callable[[float, int], dict[str, float]]  # from progress, and steps done in the stage
    shrink: int = 1  # reals arrive box-averaged by this power of two
    resets: Sequence[float] = ()  # progress at which the optimisers are cleared again
    show: Callable[[float], None] = lambda progress: None  # readies the sampler for this point
    judge: Judge | None = None
    # Over this last share of the run, or of an extension, the knob `lr` falls to zero.
    cool_down: float = 0.0

    @property
    def reals_per_step(self) -> float:
        return sum(phase.reals / phase.every for phase in self.phases)


@dataclass(frozen=True, kw_only=True)
class Plan:
    nets: nn.Module  # owns every parameter and buffer that the phases change
    sampler: Sampler
    stages: Sequence[Stage]
    frozen: nn.Module = field(default_factory=nn.Module)  # what the phases only read; never saved
    # Sets the weights that are fitted in closed form. It runs once, when a run begins.
    init_from_data: Callable[[], None] = lambda: None

    def move_to(self, device: torch.device) -> None:
        for module in (self.nets, self.sampler, self.frozen):
            place(module, device)
